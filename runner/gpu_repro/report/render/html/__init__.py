"""report.html: one file that has no script and loads nothing from the network."""
