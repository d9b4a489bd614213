aliases of patterns: [a2a, pcopy, rwrite]
arguments of history: [runs]
arguments of load: [directory, topology]
arguments of run: [dispatch, gpus, output, plan, progress, ranks, resume, settings, topology]
attributes of Run: [cables, counters, devices, directory, iterations, manifest, nics, results, verdict]
built-in plans: [acceptance, collectives, congestion, contention, contention-cluster, decoding, fabric,
  gate, healthcheck, node, nvbandwidth, p2p, pointer_chase, quick, scaling, schmoo, soak, survey, sweep,
  transformer]
columns of cables: [a_address string, a_aliases string, a_guid string, a_is_host bool, a_lid int32, a_model
    string, a_node string, a_port string, b_address string, b_aliases string, b_guid string, b_is_host
    bool, b_lid int32, b_model string, b_node string, b_port string, basis string, file string, gbit_per_s
    double, is_complete bool, speed string, width int32]
columns of counters: [device string, host string, link string, metric string, source string, step_id string,
  time_ns int64, unit string, value double]
columns of devices: [cache_bytes int64, 'cpus list<item: int32>', device string, host string, 'links list<item:
    struct<kind: string, count: int32, is_up: bool, far_end: string, gb_per_s: double>>', memory_bytes
    int64, model string, narrowest_address string, narrowest_gt_per_s double, narrowest_width int32, numa_node
    int32, nvlink_domain string, pci_address string, pcie_gt_per_s double, 'pcie_path list<item: string>',
  pcie_width int32, rank int32, 'rdma_devices list<item: string>', slot_width int32, sm_count int32, uuid
    string]
columns of forwarding: [guid string, output_ports binary]
columns of iterations: [iteration int32, op_index int32, seconds double, start_ns int64, step_id string]
columns of nics: ['addresses list<item: string>', driver string, firmware string, gbit_per_s double, hardware_address
    string, host string, is_physical bool, is_up bool, link_layer string, max_gbit_per_s double, model
    string, mtu int32, name string, narrowest_address string, narrowest_gt_per_s double, narrowest_width
    int32, 'nearest_gpus list<item: string>', network string, not_for_data string, numa_node int32, part_of
    string, pci_address string, pcie_gt_per_s double, 'pcie_path list<item: string>', pcie_width int32,
  rdma_device string, rdma_port int32, slot_width int32]
columns of results: [blocks int32, bus_gb_per_s double, channels int32, collective string, condition string,
  description string, dst_device string, 'dst_devices list<item: string>', dst_gid string, dst_host string,
  'dst_memories list<item: string>', dst_memory string, 'dst_nics list<item: string>', dst_rank int32,
  dtype string, end_ns int64, executor string, executor_device string, failure_code string, 'faulty_ends
    list<item: string>', 'flags list<item: string>', gb_per_s double, gid_index int32, gid_type string,
  gpudirect bool, gpudirect_by string, graph bool, 'hops list<item: string>', ideal_fraction double, ideal_speedup
    double, in_place bool, interface string, iterations int32, joules double, lost_to_clock double, lost_to_memory
    double, lost_to_sms double, max_seconds double, mean_seconds double, mean_slowdown double, memory_gb_per_s
    double, min_seconds double, mode string, mtu int32, network string, op string, op_index int32, overlap
    double, p90_seconds double, p99_seconds double, p99_slowdown double, paced_gb_per_s double, params
    string, participants int32, path string, pattern string, power_w double, queue_pairs int32, rail int32,
  reason string, reduce string, repeat int32, resent_segments int64, retries int64, role string, run_id
    string, seconds double, sent_segments int64, service_level int32, setting string, size_bytes int64,
  skip_code string, slowdown double, slowdown_high double, slowdown_low double, sm_clock_hz double, span_seconds
    double, speedup double, src_device string, 'src_devices list<item: string>', src_gid string, src_host
    string, 'src_memories list<item: string>', src_memory string, 'src_nics list<item: string>', src_rank
    int32, start_ns int64, status string, step_gb_per_s double, step_id string, step_index int32, study_id
    string, sub_iterations int32, sweep string, team int32, test string, test_index int32, tflop_per_s
    double, threads int32, traffic_class int32, unexplained double, work string]
columns of traces: [dst_host string, dst_nic string, has_arrived bool, 'hop_names list<item: string>',
  'hops list<item: string>', src_host string, src_nic string, step_id string]
fields of Finding: [bad_hosts, both_ways, cables, changes, components, devices, direction, end_ns, expected,
  hosts, kind, measured, message, readable_message, since, start_ns, symptom, test, unit]
fields of Verdict: [bad_hosts, compared, coverage, findings, notes, ok, untested, uplinks]
flags of check: [--baseline, --drain, --dry-run, --json, --max-drain, --prometheus, --topology]
flags of compare: [--across-hosts, --json, --tolerance]
flags of doctor: []
flags of history: [--json]
flags of import: [--decimal, --device, --host, --output, -o]
flags of patterns: []
flags of plan: [--gpus, --gpus-per-host, --hosts, --json, --letter-u, --ranks, --set, --steps, --topology]
flags of report: [--output, --topology, -o]
flags of run: [--baseline, --counters, --dead, --dispatch, --gpus, --letter-u, --matrices, --output, --ranks,
  --resume, --set, --topology, -o]
flags of sample: [--groups, --output, --rate, -o]
flags of schema: []
flags of show: [--counters, --csv, --json, --matrices]
flags of submit: [--dispatch, --dry-run, --gpus, --gpus-per-node, --letter-u, --nodes, --output, --ranks-per-node,
  --requeue, --resume, --set, --topology, --wait, -N, -o]
flags of tb: [--as-version, --dispatch, --gpus, --letter-u, --output, -o]
flags of trace: [--output, -o]
keys of counters: [groups, rate]
keys of run: [busy_gpus, deadline, min_nic_gbit_per_s, nics_up, output]
keys of the pattern all_to_all: [block_order, block_size, blocks, cu_mask, devices, direct, duration,
  executed_by, executor, expect, fill, gid_index, gpu_memory, host_memory, interface, iterations, max_blocks,
  memory, method, min_blocks, mode, mtu, offset, partition, queue_pairs, rate, scope, service_level, settle,
  shared_memory, single_stream, size, streams, sub_iterations, threads, time_limit, timeout, traffic_class,
  transport, unroll, verify, warmups, wave_order, when]
keys of the pattern bisection: [block_order, block_size, blocks, cu_mask, devices, duration, executed_by,
  executor, expect, fill, gid_index, gpu_memory, host_memory, interface, iterations, max_blocks, memory,
  method, min_blocks, mode, mtu, nics, offset, partition, queue_pairs, rails, rate, scope, seed, service_level,
  settle, shared_memory, shuffles, single_stream, size, streams, sub_iterations, threads, time_limit,
  timeout, traffic_class, transport, unroll, verify, warmups, wave_order, when]
keys of the pattern collective: [blocks, collective, devices, dtype, duration, expect, gid_index, graph,
  group_size, group_stride, in_place, interface, isolate, iterations, memory, mtu, queue_pairs, reduce,
  register, scope, service_level, settle, size, streams, time_limit, timeout, traffic_class, transport,
  verify, warmups, when]
keys of the pattern gemm_interference: [carve_out, duration, expect, explain, first, gemm, iterations,
  launches, priority, repeats, settle, time_limit, timeout, traffic, traffic_hosts, traffic_sms, tune,
  verify, warmups, when, workload_hosts]
keys of the pattern healthcheck: [block_order, block_size, blocks, cu_mask, devices, duration, executed_by,
  executor, expect, fill, gid_index, gpu_memory, host_memory, interface, iterations, max_blocks, memory,
  method, min_blocks, mtu, offset, partition, queue_pairs, rate, scope, service_level, settle, shared_memory,
  single_stream, size, streams, sub_iterations, threads, time_limit, timeout, traffic_class, transport,
  unroll, verify, warmups, wave_order, when]
keys of the pattern host_links: [block_order, block_size, blocks, cu_mask, devices, duration, executed_by,
  executor, expect, fill, gid_index, gpu_memory, host_memory, interface, iterations, max_blocks, memory,
  method, min_blocks, mtu, offset, partition, queue_pairs, rate, reverse, scope, service_level, settle,
  shared_memory, single_stream, size, streams, sub_iterations, threads, time_limit, timeout, together,
  towards, traffic_class, transport, unroll, verify, warmups, wave_order, when]
keys of the pattern incast: [block_order, block_size, blocks, cu_mask, devices, duration, executed_by,
  executor, expect, fill, gid_index, gpu_memory, host_memory, interface, iterations, max_blocks, memory,
  method, min_blocks, mode, mtu, nics, offset, partition, queue_pairs, rails, rate, scope, senders, service_level,
  settle, shared_memory, single_stream, size, streams, sub_iterations, target, threads, time_limit, timeout,
  traffic_class, transport, unroll, verify, warmups, wave_order, when]
keys of the pattern interference: [carve_out, duration, expect, explain, first, iterations, launches,
  priority, repeats, settle, time_limit, timeout, traffic, traffic_hosts, traffic_sms, tune, verify, warmups,
  when, workload, workload_hosts]
keys of the pattern latency: [devices, duration, expect, gid_index, interface, iterations, memory, mtu,
  nics, peers, queue_pairs, rails, retests, scope, seed, service_level, settle, size, streams, time_limit,
  timeout, traffic_class, transport, verify, warmups, when]
keys of the pattern none: [duration, expect, gid_index, interface, iterations, mtu, queue_pairs, service_level,
  settle, size, streams, time_limit, timeout, traffic_class, transport, verify, warmups, when]
keys of the pattern p2p: [block_order, block_size, blocks, cu_mask, devices, direction, duration, executed_by,
  executor, expect, fill, gid_index, gpu_memory, host_memory, interface, iterations, max_blocks, memory,
  method, min_blocks, mtu, offset, pairs, partition, queue_pairs, rate, scope, service_level, settle,
  shared_memory, single_stream, size, streams, sub_iterations, threads, time_limit, timeout, traffic_class,
  transport, unroll, verify, warmups, wave_order, when]
keys of the pattern parallel_copy: [block_order, block_size, blocks, cu_mask, devices, duration, executed_by,
  executor, expect, fill, gid_index, gpu_memory, host_memory, interface, iterations, max_blocks, max_peers,
  memory, method, min_blocks, min_peers, mtu, offset, partition, queue_pairs, rate, scope, service_level,
  settle, shared_memory, single_stream, size, source, streams, sub_iterations, subsets, threads, time_limit,
  timeout, traffic_class, transport, unroll, verify, warmups, wave_order, when]
keys of the pattern pointer_chase: [duration, expect, gpu_memory, host_memory, iterations, loads, memory,
  pairs, settle, size, stride, time_limit, timeout, verify, warmups, when]
keys of the pattern remote_write: [block_order, block_size, blocks, cu_mask, devices, duration, executed_by,
  executor, expect, fill, gid_index, gpu_memory, host_memory, interface, iterations, max_blocks, max_peers,
  memory, method, min_blocks, min_peers, mtu, offset, partition, queue_pairs, rate, scope, service_level,
  settle, shared_memory, single_stream, size, source, streams, sub_iterations, subsets, threads, time_limit,
  timeout, traffic_class, transport, unroll, verify, warmups, wave_order, when]
keys of the pattern ring: [block_order, block_size, blocks, cu_mask, devices, duration, executed_by, executor,
  expect, fill, gid_index, gpu_memory, host_memory, interface, iterations, max_blocks, memory, method,
  min_blocks, mode, mtu, nics, offset, partition, queue_pairs, rails, rate, scope, service_level, settle,
  shared_memory, shift, single_stream, size, streams, sub_iterations, threads, time_limit, timeout, traffic_class,
  transport, unroll, verify, warmups, wave_order, when]
keys of the pattern scaling: [block_order, block_size, blocks, cu_mask, devices, duration, executed_by,
  executor, expect, fill, gid_index, gpu_memory, host_memory, interface, iterations, max_blocks, memory,
  method, min_blocks, mtu, offset, partition, queue_pairs, rate, scope, service_level, settle, shared_memory,
  single_stream, size, source, streams, sub_iterations, threads, time_limit, timeout, traffic_class, transport,
  unroll, verify, warmups, wave_order, when]
keys of the pattern schmoo: [block_order, block_size, blocks, cu_mask, devices, duration, executed_by,
  executor, expect, fill, gid_index, gpu_memory, host_memory, interface, iterations, local, max_blocks,
  memory, method, min_blocks, mtu, offset, partition, queue_pairs, rate, remote, scope, service_level,
  settle, shared_memory, single_stream, size, streams, sub_iterations, threads, time_limit, timeout, traffic_class,
  transport, unroll, verify, warmups, wave_order, when]
keys of the pattern soak: [block_order, block_size, blocks, cu_mask, devices, duration, executed_by, executor,
  expect, fill, gemm, gid_index, gpu_memory, host_memory, interface, iterations, max_blocks, memory, method,
  min_blocks, mode, mtu, nics, offset, partition, queue_pairs, rate, scope, service_level, settle, shared_memory,
  single_stream, size, streams, sub_iterations, threads, time_limit, timeout, traffic_class, transport,
  unroll, verify, warmups, wave_order, when, window]
keys of the pattern star: [block_order, block_size, blocks, cu_mask, devices, duration, executed_by, executor,
  expect, fill, gid_index, gpu_memory, host_memory, interface, iterations, max_blocks, memory, method,
  min_blocks, mtu, offset, partition, queue_pairs, rate, scope, service_level, settle, shared_memory,
  single_stream, size, streams, sub_iterations, threads, time_limit, timeout, towards, traffic_class,
  transport, unroll, verify, warmups, wave_order, when]
keys of the pattern survey: [block_order, block_size, blocks, cu_mask, devices, duplex, duration, executed_by,
  executor, expect, fill, gid_index, gpu_memory, host_memory, interface, iterations, max_blocks, memory,
  method, min_blocks, mode, mtu, nics, offset, partition, peers, queue_pairs, rails, rate, retests, scope,
  seed, service_level, settle, shared_memory, single_stream, size, streams, sub_iterations, threads, time_limit,
  timeout, traffic_class, transport, unroll, verify, warmups, wave_order, when]
keys of the pattern sweep: [block_order, block_size, blocks, cu_mask, destinations, devices, duration,
  executed_by, executor, executors, expect, fill, gid_index, gpu_memory, host_memory, interface, iterations,
  max_blocks, max_hops, max_steps, max_transfers, memory, method, min_blocks, min_hops, min_transfers,
  mtu, offset, order, partition, queue_pairs, random_sizes, rate, scope, seed, service_level, settle,
  shared_memory, single_stream, size, sources, streams, sub_iterations, threads, time_limit, timeout,
  traffic_class, transport, unroll, verify, warmups, wave_order, when]
keys of the pattern transfers: [block_order, block_size, blocks, cu_mask, duration, expect, fill, gid_index,
  interface, iterations, letter_u, logical_nodes, max_blocks, method, min_blocks, mtu, offset, partition,
  queue_pairs, rate, rdma_devices, rdma_port, service_level, settle, shared_memory, single_stream, size,
  streams, sub_iterations, threads, time_limit, timeout, traffic_class, transfers, transport, unroll,
  verify, warmups, wave_order, when]
linkgauge: [Finding, InputError, LinkgaugeError, PlanError, Run, Stopped, Verdict, __version__, history,
  load, run]
linkgauge.extending: [Cluster, ClusterMismatch, Device, Fabric, Pairwise, Pattern, RailOrder, Seconds,
  Size, Step, Survey, Traits, between, described]
