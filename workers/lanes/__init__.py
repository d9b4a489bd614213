"""Timing loops. A lane is one op made ready to run, and an engine runs the lanes of one kind."""
