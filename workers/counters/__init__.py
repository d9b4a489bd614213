"""Hardware counters, read by one sampler process on each node."""
