"""Files that hold label spaces or merge costs."""
