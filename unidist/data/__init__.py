"""Data sets: readers into one columnar table, checks, images and sampling."""
