# What a bf16 GEMM and traffic cost each other on each node's first GPU, and which setting costs
# least. Without a GPU, a BLAS GEMM meets copy threads.
# Add --set counters.groups=all to see why, in the L2's counters.
name: contention
defaults:
  gemm: {m: 8192, dtype: bf16}
  repeats: 3
  when: gpus
tests:
  - name: control                 # no traffic: its slowdown is the method's own error
    pattern: gemm_interference
    traffic: none
  - name: kernel
    pattern: gemm_interference
    traffic_sms: [null, 16]       # sharing all SMs, then with 16 set apart for the traffic
    traffic: {pattern: transfers, transfers: G0->G0->G0, size: 1GiB, blocks: 16}
  - name: dma
    pattern: gemm_interference
    traffic_sms: [null, 16]
    traffic: {pattern: transfers, transfers: P0->D0->G0, size: 64MiB}
  - name: nccl                    # with one GPU, NCCL's kernel sends to itself
    pattern: gemm_interference
    traffic_sms: [null, 16]
    traffic: {pattern: collective, collective: all_to_all, devices: G0, size: 1GiB, blocks: 16}
  - name: cpu
    pattern: gemm_interference
    when: no_gpus
    gemm: {m: 1024, dtype: fp32}
    traffic: {pattern: p2p, pairs: local, size: auto, threads: [1, 2, 4]}
