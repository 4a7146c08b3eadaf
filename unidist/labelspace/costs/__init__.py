"""Measuring what it costs to merge labels."""
