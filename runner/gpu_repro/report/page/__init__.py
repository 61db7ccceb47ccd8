"""report.html: one file with no script in it, which asks for nothing from the network."""
