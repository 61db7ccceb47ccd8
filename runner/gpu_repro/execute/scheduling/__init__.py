"""When runs start: one at a time, or together where that cannot change them."""
