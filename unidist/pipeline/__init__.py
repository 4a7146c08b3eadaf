"""The detection job: a `Plan` says which stages run, a `Workspace` where, and `publish` puts their results in place.

`jobs` has the order of the stages for each command that writes into an output.
"""
