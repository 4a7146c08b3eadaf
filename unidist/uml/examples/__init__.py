"""Examples, from feature files or images to the prepared features that a metric is learned on."""
