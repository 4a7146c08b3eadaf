"""What a job keeps in its output folder: its stages, its lease and its record."""
