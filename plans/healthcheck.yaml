# Each GPU's host link and its links to its peers, against limits for its model.
name: healthcheck
tests:
  - pattern: healthcheck
    size: 256MiB
    expect:
      by_model:
        # TransferBench's pass marks, which are 95% of 48, 96 and 45 GB/s.
        - {model: MI300, host_gb_per_s: 45, host_both_ways_gb_per_s: 91, peer_gb_per_s: 42}
        # PCIe Gen5 x16 signals 63 GB/s each way. At Gen4 or x8 that is 31.5, which cannot reach 35.
        # Kernels on healthy virtual machines moved 42 to 55 GB/s one way and about 61 both ways,
        # and each limit is about a sixth below the least of those.
        # Peers have no limit, because these GPUs come with NVSwitch, with bridges and with neither.
        - {model: H100, host_gb_per_s: 35, host_both_ways_gb_per_s: 50}
        - {model: H200, host_gb_per_s: 35, host_both_ways_gb_per_s: 50}
