"""One renderer for each format. Each maps the kinds of block to its own markup, and escapes all text."""
