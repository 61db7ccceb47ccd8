"""Turn the changes that a diagnosis proposes into edits of the user's files and a diff, and apply such a diff.

`ast` gives exact positions, and only the text at those is replaced, so all other bytes of a file stay as they are.
"""
