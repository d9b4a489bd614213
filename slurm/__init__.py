"""Batch scripts, and the two programs that they call."""
