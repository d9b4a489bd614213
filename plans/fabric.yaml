# The network as applications use it: latency, collectives, and loads that share links.
name: fabric
defaults: {size: 64MiB}
counters: {rate: 5Hz}
tests:
  - pattern: latency
    size: 8
    peers: 8
  - pattern: collective
    collective: [all_reduce, all_gather, reduce_scatter, all_to_all, broadcast]
    size: [64KiB, 64MiB]
  - pattern: ring
  - pattern: bisection
    shuffles: 3
  - pattern: incast
