"""Holds the version, so that a module can read it without depending on the whole API."""

__version__ = "0.2.0"
