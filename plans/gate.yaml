# One node, before a job: its GPUs' links, a short GEMM, its NICs and its error counters.
# Give it the node's earlier runs with --baseline, to see what has happened since.
name: gate
run:
  deadline: 45s                   # Slurm kills a health check after 60 s
  busy_gpus: leave
  nics_up: auto
  output: line
counters: {rate: 5Hz, groups: [temp, clocks, pcie, nvlink, net, ecc]}
defaults: {timeout: 20s}          # a GPU that hangs fails its op before the deadline
tests:
  - name: links
    pattern: healthcheck
    size: 256MiB
    warmups: 1
    iterations: 5
  - name: gemm
    pattern: gemm_interference
    when: gpus
    traffic: none
    repeats: 1
    duration: 1s
