"""The reasons behind a label space, for a person to check."""
