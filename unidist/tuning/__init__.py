"""The search for a detector's training settings: what is tried, when a trial is stopped, and the page of results."""
