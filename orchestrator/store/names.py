"""A run's files other than its datasets. Imports nothing, so the Slurm supervisor stays light."""

MANIFEST = "manifest.json"
HEARTBEAT = ".alive"
ROSTER = ".roster"
"""What the ranks found at first. Only the version that wrote it reads it, and only to resume."""
