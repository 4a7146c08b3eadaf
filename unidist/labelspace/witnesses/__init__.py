"""Witnesses to whether two labels mean the same thing. Each votes on every pair, or abstains, and the votes add up.

A vote is in log-odds: 0 is undecided, and 3 is about 95% for a merge. benchmarks/witnesses.py fits their weights.
"""
