"""Start runs, each in its own copy of the project, and collect what they leave."""
