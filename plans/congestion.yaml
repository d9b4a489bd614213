# What other jobs' traffic costs latency and a collective, in the manner of GPCNeT. A fifth of the
# hosts, spread over the cluster, are measured while the others load the network. It takes 4 hosts.
# To choose them yourself, add --set 'workload_hosts=node[1,9]'.
name: congestion
defaults:
  workload_hosts: 20%
  traffic: {pattern: [incast, all_to_all], scope: cluster, memory: host, size: 2MiB}
  repeats: 3
tests:
  - name: latency
    pattern: interference
    workload: {pattern: latency, peers: 1}
  - name: all-reduce
    pattern: interference
    workload: {pattern: collective, size: 8, warmups: 20, iterations: 500}
