"""What the report says, one file for each topic. A section is a function that yields blocks: see `layout.py`."""
