"""Take digests of output files, without importing the script's libraries or running code from a file."""
