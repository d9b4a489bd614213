# What it costs the decoding of a token to send 512 MiB at the rate of an NVLink, why, and what to set.
# It needs PyTorch, and runs decoding.py from beside this file on each node's first GPU.
name: decoding
tests:
  - pattern: interference
    workload: {python: "decoding.py:make_step", args: {batch: 16}, graph: true}
    traffic: {pattern: transfers, transfers: G0->G0->G0, size: 512MiB, blocks: 16, rate: 360GB/s}
    repeats: 3
    explain: true
    tune: true
