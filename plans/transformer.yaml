# What it costs a transformer layer to send 2 GiB at the rate of an NVLink, why, and what to set.
# It needs PyTorch, and runs transformer.py from beside this file on each node's first GPU.
name: transformer
defaults:
  workload: {python: "transformer.py:make_step", args: {batch: 2, tokens: 2048}}
  traffic: {pattern: transfers, transfers: G0->G0->G0, size: 2GiB, blocks: 16}
  repeats: 3
tests:
  - name: nvlink
    pattern: interference
    rate: 360GB/s
    explain: true
    tune: true
  - name: slower-links
    pattern: interference
    rate: [0, 50GB/s, 200GB/s]
    launches: 0
