"""For each kind of change, a function that returns its replacements or raises `CannotEdit`."""
