"""Checks on data sets, and the problems that they report."""
