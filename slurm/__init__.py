"""Batch scripts, and the supervisor that they hand the job to."""
