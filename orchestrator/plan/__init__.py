"""Reads a plan: YAML text, through nodes that know their place, to validated tests."""
