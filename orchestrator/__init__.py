"""Decides and records. Imports no GPU library."""
