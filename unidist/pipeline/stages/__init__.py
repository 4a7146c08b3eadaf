"""A file for each stage: a function of named inputs that does its work only if their fingerprint is new.

Raise a stage's `version` whenever a change to the code changes its result. The keywords given to `Workspace.stage`
are part of the fingerprint, so they keep their spelling. Heavy packages are imported by the work itself.
"""
