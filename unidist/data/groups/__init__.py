"""Groups of images that show the same scene, and splits that keep each group on one side."""
