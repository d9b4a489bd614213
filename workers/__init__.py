"""Measures. Knows nothing of YAML, Parquet or Slurm, and never imports the orchestrator."""
