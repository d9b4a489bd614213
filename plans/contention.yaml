# What an all-to-all and a GEMM cost each other, by executor and block count.
name: contention
defaults: {size: auto}
tests:
  - name: kernel
    pattern: gemm_interference
    traffic: {pattern: all_to_all, blocks: [1, 4, 16]}
  - name: dma
    pattern: gemm_interference
    traffic: {pattern: all_to_all, executor: dma}
