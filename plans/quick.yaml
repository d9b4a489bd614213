# A first look at any machine, in under 30 seconds.
name: quick
defaults:
  size: auto        # beyond the caches, and light on memory
  subsets: growing  # the first 1, 2, 4, ... peers, not every subset
tests:
  - pattern: all_to_all
  - pattern: remote_write
  - pattern: parallel_copy
  - pattern: gemm_interference
    repeats: 2
    launches: 10
    settle: 0.3s
    duration: 0.3s
