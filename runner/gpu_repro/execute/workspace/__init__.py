"""The temporary folders of a check. Every run works in a private copy of the project."""
