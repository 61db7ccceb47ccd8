"""The run's side of sharing a GPU with the other runs of a check."""
