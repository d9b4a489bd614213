"""Writes the files of /sys, /proc and /dev that a described host has, as Linux lays them out."""

import os
from itertools import count
from zlib import crc32

_GT_PER_S = {3: 8, 4: 16, 5: 32, 6: 64}
_IOLINK_PCIE, _IOLINK_XGMI = 2, 11  # from kfd_crat.h
_CAP_IPC_LOCK = 14  # from linux/capability.h
_CONNECTX_7 = {
    "ids": "15b3:1021",
    "firmware": "28.39.3560",
    "pcie": {"generation": 5, "width": 16, "max_width": 16},
}
_PORT_COUNTERS = (
    *("port_xmit_data", "port_rcv_data", "port_xmit_packets", "port_rcv_packets", "port_xmit_wait"),
    *(
        "symbol_error",
        "port_rcv_errors",
        "port_xmit_discards",
        "link_error_recovery",
        "link_downed",
    ),
)
_EFA_COUNTERS = (
    *("tx_bytes", "tx_pkts", "rx_bytes", "rx_pkts", "rx_drops", "send_bytes", "recv_bytes"),
    *("rdma_read_bytes", "rdma_read_wr_err", "rdma_write_bytes", "rdma_write_wr_err", "lifespan"),
    *("retrans_bytes", "retrans_pkts", "retrans_timeout_events", "unresponsive_remote_events"),
)


def _write(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, value in files.items():
        (folder / name).write_text(f"{value}\n")


def _link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


def _listed(numbers):
    return ",".join(map(str, numbers))


def write_host(root, host):
    _write_numa(root, host)
    is_amd = "hip_version" in host
    for gpu in host["gpus"]:
        _write_pci(root, gpu["address"], gpu, "amdgpu" if is_amd else "nvidia")
        if "own_numa_node" in gpu:
            status = f"Node: {gpu['own_numa_node']}\nStatus: online\nAddress: 400000000000"
            _write(root / "proc/driver/nvidia/gpus" / gpu["address"], numa_status=status)
    _write(root / "dev", **{"kfd" if is_amd else "nvidiactl": ""})
    if is_amd:
        _write_kfd(root, host)
    if host.get("has_peermem"):
        module = "kernel/mm/memory_peers/amdkfd" if is_amd else "module/nvidia_peermem"
        _write(root / "sys" / module, version="1.0")
    for number, nic in enumerate([*host["nics"], *host["storage_nics"]]):
        _write_nic(root, number, nic, host["name"])
    for interface in host["interfaces"]:
        if "address" in interface:
            _write_pci(root, interface["address"], interface, interface["driver"])
    (root / "traffic").write_bytes(bytes(32 * len(host["gpus"])))


def _write_numa(root, host):
    system, cpus = root / "sys/devices/system", count()
    for index, node in host["numa"].items():
        own, kib = [next(cpus) for _ in range(node["cores"])], int(node["gib"] * 2**20)
        meminfo = f"Node {index} MemTotal: {kib} kB\nNode {index} MemFree: {kib * 9 // 10} kB"
        _write(system / f"node/node{index}", cpulist=_listed(own), meminfo=meminfo)
        for cpu in own:
            cache = {"size": f"{node['cache_mib'] << 10}K", "shared_cpu_list": _listed(own)}
            _write(system / f"cpu/cpu{cpu}/cache/index3", **cache)
    with_memory = _listed(index for index, node in host["numa"].items() if node["gib"])
    initiators = _listed(index for index, node in host["numa"].items() if node.get("is_gpu"))
    _write(system / "node", has_memory=with_memory, has_generic_initiator=initiators)
    rights = host.get("may_lock_any_memory", True) << _CAP_IPC_LOCK
    _write(root / "proc/self", status=f"CapEff:\t{rights:016x}\nMems_allowed_list:\t{with_memory}")
    model = f"model name\t: {host['cpu']}" if host["cpu"] else "CPU part\t: 0xd4f"
    _write(root / "proc", cpuinfo=f"processor\t: 0\n{model}")


def _write_pci(root, address, facts, driver):
    """A device hangs on a root port. An idle GPU's link has dropped to generation 1.

    A NIC is on the host bridge of the GPU that it is `beside`.
    """
    domain, bus, link = address[:4], int(address[5:7], 16) - 1, facts["pcie"]
    bus, slot = (int(facts["beside"][5:7], 16) - 1, 2) if "beside" in facts else (bus, 1)
    port = root / f"sys/devices/pci{domain}:{bus:02x}/{domain}:{bus:02x}:{slot:02x}.0"
    generation = link.get("trained_generation", link["generation"])
    for folder in (port, port / address):
        _write(
            folder,
            max_link_speed=f"{_GT_PER_S[link['generation']]}.0 GT/s PCIe",
            current_link_speed=f"{_GT_PER_S[generation] if 'ids' in facts else 2.5} GT/s PCIe",
            current_link_width=link["width"],
            max_link_width=link["max_width"],
            numa_node=facts["numa_node"],
        )
        _link(root / "sys/bus/pci/devices" / folder.name, folder)
    if "ids" in facts:
        _write(port / address, vendor=f"0x{facts['ids'][:4]}", device=f"0x{facts['ids'][5:]}")
    _link(root / "sys/bus/pci/drivers" / driver / address, port / address)
    _link(port / address / "driver", root / "sys/bus/pci/drivers" / driver)
    return port / address


def _write_nic(root, number, nic, host_name):
    is_efa, is_active = nic["driver"] == "efa", nic.get("is_active", True)
    adapter = root / "sys/class/infiniband" / nic["name"]
    facts = _CONNECTX_7 | ({"ids": "1d0f:efa1"} if is_efa else {}) | nic
    address = nic.get("address", f"0100:{2 * number + 1:02x}:00.0")
    _link(adapter / "device", _write_pci(root, address, facts, nic["driver"]))
    _write(adapter, fw_ver=facts["firmware"])
    guid = f"a088:c203:{crc32(host_name.encode()) & 0xFFFF:04x}:{number:04x}"
    _write(adapter / "ports/1/gids", **{"0": f"fe80:0000:0000:0000:{guid}"})
    _write(root / "dev/infiniband", **{f"uverbs{number}": ""})
    _write(
        adapter / "ports/1",
        state="4: ACTIVE" if is_active else "1: DOWN",
        phys_state="5: LinkUp" if is_active else "2: Polling",
        link_layer="Unknown" if is_efa else "InfiniBand",
        rate=f"{nic['gbit_per_s']} Gb/sec (4X {'EDR' if is_efa else 'NDR'})",
    )
    if is_efa:  # its driver handles no management datagrams, so it has no `counters`
        _write(adapter / "ports/1/hw_counters", **dict.fromkeys(_EFA_COUNTERS, 0))
    else:
        _write(adapter / "ports/1/counters", **dict.fromkeys(_PORT_COUNTERS, 0))
        _write(adapter / "ports/1/counters", **nic.get("counters", {}))
        _write(adapter / "ports/1/hw_counters", out_of_sequence=0, local_ack_timeout_err=0)


def _write_kfd(root, host):
    def write(folder, **properties):
        _write(folder, properties="\n".join(f"{key} {value}" for key, value in properties.items()))

    nodes, first = root / "sys/class/kfd/kfd/topology/nodes", len(host["numa"])
    for index, node in host["numa"].items():
        write(nodes / str(index), cpu_cores_count=node["cores"], simd_count=0, location_id=0)
    for number, gpu in enumerate(host["gpus"], first):
        own, address = nodes / str(number), gpu["address"]
        place = {"domain": int(address[:4], 16), "location_id": int(address[5:7], 16) << 8}
        chip = {"gfx_target_version": 90402, "fw_version": gpu["firmware"], "hive_id": 7}
        write(own, cpu_cores_count=0, simd_count=4 * gpu["sms"], **place, **chip)
        _write(own, gpu_id=40_000 + number)
        (processes := root / "sys/class/kfd/kfd/proc").mkdir(exist_ok=True)
        for pid in gpu.get("processes", ()):
            _write(processes / str(pid), **{f"vram_{40_000 + number}": 1 << 30})
        for cache, level in enumerate((2, 3)):
            write(own / f"caches/{cache}", level=level, size=gpu[f"l{level}_bytes"] >> 10)
        links = [(_IOLINK_PCIE, gpu["numa_node"], 64000)] + [
            (_IOLINK_XGMI, peer, min(gpu["xgmi_mb_per_s"], other["xgmi_mb_per_s"]))
            for peer, other in enumerate(host["gpus"], first)
            if peer != number and gpu["xgmi_mb_per_s"] and other["xgmi_mb_per_s"]
        ]
        for link, (kind, peer, rate) in enumerate(links):
            ends = {"node_from": number, "node_to": peer, "weight": 15}
            write(
                own / f"io_links/{link}", type=kind, **ends, min_bandwidth=rate, max_bandwidth=rate
            )
