"""A sweep: the methods, their trials, the search among them, and the metric that wins."""
