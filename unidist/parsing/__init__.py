"""Turning files into values: text, YAML, JSON, CSV and XML, as people really save them."""
