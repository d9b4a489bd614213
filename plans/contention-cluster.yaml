# What a GEMM on every GPU and the cluster's communication cost each other.
name: contention-cluster
counters: {rate: 20Hz}
defaults: {size: auto, repeats: 3}
tests:
  - name: control
    pattern: gemm_interference
    traffic: none
  - name: all-reduce              # over all nodes, by NCCL's limit on CTAs
    pattern: gemm_interference
    traffic: {pattern: collective, collective: all_reduce, blocks: [8, 32]}
  - name: ring                    # each node to the next, on every rail
    pattern: gemm_interference
    traffic: ring
  - name: all-to-all              # within each node
    pattern: gemm_interference
    traffic: {pattern: all_to_all, executor: [null, dma]}
