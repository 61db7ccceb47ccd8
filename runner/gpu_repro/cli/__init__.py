"""The command line: one module for each command, and the steps of the GitHub Action."""
