"""Completing and auditing data sets: proposed boxes, suspected wrong labels, and what people decide about both."""
