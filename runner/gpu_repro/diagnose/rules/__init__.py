"""One module for each finding, or family of findings: how it is detected, and its fix."""
