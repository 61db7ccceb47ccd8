"""Everything that talks to GitHub: the Action's inputs, annotations, the base commit and the pull-request comment."""
