"""Choosing the merges: the search for candidates, the user's rules and the integer program."""
