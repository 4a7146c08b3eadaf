"""Data sets: their formats, read into one table of columns; their images; and the checks on both."""
