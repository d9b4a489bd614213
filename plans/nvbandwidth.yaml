# The 35 single-node cases of nvbandwidth 0.8, under its names and at its sizes.
name: nvbandwidth
defaults: {size: 512MiB}
# With a duration, ops that share a step run side by side to the end, whatever their rates.
x-shared: &shared {iterations: 3, duration: 200ms}
tests:
  - name: host_to_device_memcpy_ce
    pattern: host_links
    executor: dma
    towards: gpu
  - name: device_to_host_memcpy_ce
    pattern: host_links
    executor: dma
    towards: host
  - name: host_to_device_bidirectional_memcpy_ce
    pattern: host_links
    executor: dma
    towards: gpu
    reverse: background
  - name: device_to_host_bidirectional_memcpy_ce
    pattern: host_links
    executor: dma
    towards: host
    reverse: background
  - name: device_to_device_memcpy_read_ce
    pattern: p2p
    executor: dma
    executed_by: destination
    pairs: remote
    memory: gpu
  - name: device_to_device_memcpy_write_ce
    pattern: p2p
    executor: dma
    executed_by: source
    pairs: remote
    memory: gpu
  - name: device_to_device_bidirectional_memcpy_read_ce
    pattern: p2p
    executor: dma
    executed_by: destination
    direction: both_ways
    memory: gpu
    <<: *shared
  - name: device_to_device_bidirectional_memcpy_write_ce
    pattern: p2p
    executor: dma
    executed_by: source
    direction: both_ways
    memory: gpu
    <<: *shared
  - name: all_to_host_memcpy_ce
    pattern: host_links
    executor: dma
    towards: host
    together: true
    <<: *shared
  - name: all_to_host_bidirectional_memcpy_ce
    pattern: host_links
    executor: dma
    towards: host
    together: true
    reverse: background
    <<: *shared
  - name: host_to_all_memcpy_ce
    pattern: host_links
    executor: dma
    towards: gpu
    together: true
    <<: *shared
  - name: host_to_all_bidirectional_memcpy_ce
    pattern: host_links
    executor: dma
    towards: gpu
    together: true
    reverse: background
    <<: *shared
  - name: all_to_one_write_ce
    pattern: star
    executor: dma
    towards: hub
    executed_by: source
    memory: gpu
    <<: *shared
  - name: all_to_one_read_ce
    pattern: star
    executor: dma
    towards: peers
    executed_by: destination
    memory: gpu
    <<: *shared
  - name: one_to_all_write_ce
    pattern: star
    executor: dma
    towards: peers
    executed_by: source
    memory: gpu
    <<: *shared
  - name: one_to_all_read_ce
    pattern: star
    executor: dma
    towards: hub
    executed_by: destination
    memory: gpu
    <<: *shared
  - name: host_to_device_memcpy_sm
    pattern: host_links
    executor: kernel
    towards: gpu
  - name: device_to_host_memcpy_sm
    pattern: host_links
    executor: kernel
    towards: host
  - name: host_to_device_bidirectional_memcpy_sm
    pattern: host_links
    executor: kernel
    towards: gpu
    reverse: background
  - name: device_to_host_bidirectional_memcpy_sm
    pattern: host_links
    executor: kernel
    towards: host
    reverse: background
  - name: device_to_device_memcpy_read_sm
    pattern: p2p
    executor: kernel
    executed_by: destination
    pairs: remote
    memory: gpu
  - name: device_to_device_memcpy_write_sm
    pattern: p2p
    executor: kernel
    executed_by: source
    pairs: remote
    memory: gpu
  - name: device_to_device_bidirectional_memcpy_read_sm
    pattern: p2p
    executor: kernel
    executed_by: destination
    direction: both_ways
    memory: gpu
    <<: *shared
  - name: device_to_device_bidirectional_memcpy_write_sm
    pattern: p2p
    executor: kernel
    executed_by: source
    direction: both_ways
    memory: gpu
    <<: *shared
  - name: all_to_host_memcpy_sm
    pattern: host_links
    executor: kernel
    towards: host
    together: true
    <<: *shared
  - name: all_to_host_bidirectional_memcpy_sm
    pattern: host_links
    executor: kernel
    towards: host
    together: true
    reverse: background
    <<: *shared
  - name: host_to_all_memcpy_sm
    pattern: host_links
    executor: kernel
    towards: gpu
    together: true
    <<: *shared
  - name: host_to_all_bidirectional_memcpy_sm
    pattern: host_links
    executor: kernel
    towards: gpu
    together: true
    reverse: background
    <<: *shared
  - name: all_to_one_write_sm
    pattern: star
    executor: kernel
    towards: hub
    executed_by: source
    memory: gpu
    <<: *shared
  - name: all_to_one_read_sm
    pattern: star
    executor: kernel
    towards: peers
    executed_by: destination
    memory: gpu
    <<: *shared
  - name: one_to_all_write_sm
    pattern: star
    executor: kernel
    towards: peers
    executed_by: source
    memory: gpu
    <<: *shared
  - name: one_to_all_read_sm
    pattern: star
    executor: kernel
    towards: hub
    executed_by: destination
    memory: gpu
    <<: *shared
  - name: host_device_latency_sm
    pattern: pointer_chase
    size: 2MiB
    memory: host
    pairs: local
  - name: device_to_device_latency_sm
    pattern: pointer_chase
    size: 2MiB
    memory: gpu
    pairs: remote
  - name: device_local_copy
    pattern: p2p
    executor: dma
    memory: gpu
    pairs: local
