"""Counters without their hardware: AMD's real binding and Sysman's calls go to stand-ins."""

import ctypes
import importlib.util
import math
import os
import re
import shutil
import subprocess
import sys
import time
from array import array
from collections import defaultdict
from pathlib import Path

import pytest

from linkgauge.workers import messages as m
from linkgauge.workers.counters import amd_smi, gpu_drivers, host, infiniband, level_zero, sysman
from linkgauge.workers.counters.base import Unavailable, Wanted
from linkgauge.workers.counters.catalogue import DEFAULT_GROUPS
from linkgauge.workers.counters.sampler import SOURCES, Sampler
from tests.support import GIB, ROOT

AMD_BUSES = (0xC5, 0x26, 0x46)
"""In AMD SMI's order. HIP's G0 is the second, G1 is the first, and the third is not in use."""
IN_USE = (m.SampledGpu("G0", "0000:26:00.0"), m.SampledGpu("G1", "00000000:C5:00.0"))
INTEL = (m.SampledGpu("G0", "0000:03:00.0"), m.SampledGpu("G1", "0000:9a:00.0"))
NO_PEER = 2**64 - 1

MI300 = {
    "average_gfx_activity": 87,
    "average_umc_activity": 41,
    "temperature_hotspot": 71,
    "temperature_mem": 58,
    "current_socket_power": 640,
    "current_gfxclks": [2100, 2000, 1900, 2000],
    "current_uclk": 1300,
    "throttle_status": 0,
    "ppt_residency_acc": 500,
    "hbm_thm_residency_acc": 0,
    "pcie_link_width": 16,
    "pcie_link_speed": 320,
    "pcie_replay_count_acc": 3,
    "pcie_bandwidth_inst": 65535,
    "pcie_bandwidth_acc": 123456789,
    "xgmi_link_width": 16,
    "xgmi_link_speed": 32,
    "xgmi_read_data_acc": [0, 10, 20, 30, 40],
    "xgmi_write_data_acc": [0, 11, 21, 31, 41],
    "firmware_timestamp": 1,
}
MI250 = {
    "average_gfx_activity": 12,
    "temperature_edge": 44,
    "average_socket_power": 310,
    "current_gfxclk": 1700,
    "indep_throttle_status": 1 << 36,
    "pcie_link_width": 8,
    "pcie_link_speed": 4,
    "pcie_bandwidth_inst": 2**32 - 1,
}


def need(is_there, what):
    if not is_there:
        assert not os.environ.get("CI"), f"CI must have {what}"
        pytest.skip(f"no {what} here")


def build(library, *sources):
    need(shutil.which("cc"), "a C compiler")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, *sources], check=True)


def key(series):
    return tuple(part for part in (series.device, series.metric, series.link) if part is not None)


def read(probes):
    """One tick. None is no value."""
    return {
        key(series): None if math.isnan(value) else value
        for probe in probes
        for series, value in zip(probe.series, probe.read(), strict=True)
    }


def of(device, values):
    return {":".join(name[1:]): value for name, value in values.items() if name[0] == device}


class Sampled:
    """One source, in its own process under the real sampler."""

    def __init__(self, sampler, gpus):
        self.sampler = sampler
        self.started = sampler.handle(m.StartSampling(100, DEFAULT_GROUPS, gpus))
        self.values = defaultdict(list)

    def until(self, is_done):
        deadline = time.monotonic() + 30
        while not is_done():
            assert time.monotonic() < deadline, (self.started, dict(self.values))
            time.sleep(0.01)
            for block in self.sampler.handle(m.Collect()).blocks:
                for n, value in enumerate(array("d", block.values)):
                    self.values[key(block.series[n % len(block.series)])].append(value)

    def known(self, *name):
        return [value for value in self.values.get(name, ()) if not math.isnan(value)]

    def latest(self, device):
        """Of every series, once each has a value."""
        self.until(lambda: any(name[0] == device for name in self.values))
        self.until(lambda: all(self.known(*name) for name in self.values if name[0] == device))
        own = [name for name in self.values if name[0] == device and name[1] != "sample_gap"]
        return of(device, {name: self.known(*name)[-1] for name in own})


@pytest.fixture
def sample():
    samplers = []

    def start(source, gpus):
        samplers.append(Sampler({source: SOURCES[source]}))
        return Sampled(samplers[-1], gpus)

    yield start
    for sampler in samplers:
        sampler.close()


@pytest.fixture
def drivers(tmp_path, monkeypatch):
    """Binds GPUs to a kernel driver."""
    monkeypatch.setattr(gpu_drivers, "DRIVERS", tmp_path / "drivers")

    def bind(driver, *buses):
        for bus in buses:
            (tmp_path / "drivers" / driver / f"0000:{bus:02x}:00.0").mkdir(parents=True)

    return bind


@pytest.mark.parametrize(("source", "driver"), [(amd_smi, "amdgpu"), (level_zero, "xe")])
def test_a_vendors_library_is_not_loaded_without_one_of_its_gpus_in_use(source, driver, drivers):
    with pytest.raises(Unavailable, match=f"GPU was found.*{driver} driver"):
        list(source.probes(Wanted(DEFAULT_GROUPS, None)))
    drivers(driver, 0x01)
    with pytest.raises(Unavailable, match=r"^no GPU is in use"):
        list(source.probes(Wanted(DEFAULT_GROUPS, ())))
    with pytest.raises(Unavailable, match=r"^no (AMD|Intel) GPU is in use"):
        list(source.probes(Wanted(DEFAULT_GROUPS, IN_USE)))
    assert "amdsmi" not in sys.modules


# AMD SMI


@pytest.fixture(scope="module", params=[6, 7])
def rocm(request, tmp_path_factory):
    """A ROCm folder, and its binding's structs. 6.x is in that folder, and 7.x comes from pip."""
    major, folder = request.param, tmp_path_factory.mktemp("rocm")
    (folder / "lib").mkdir()
    package = Path(sys.prefix, f"amdsmi-{major}/amdsmi")
    need(package.is_dir(), f"amdsmi {major}.x, which `make test` installs")
    if major == 6:
        (folder / "share").mkdir()
        (folder / "share/amd_smi").symlink_to(package.parent)
    wrapper = package / "amdsmi_wrapper.py"
    calls = set(re.findall(r"\['libamd_smi.so'\]\.(\w+)", wrapper.read_text()))
    (folder / "rest.c").write_text(
        "".join(f"__attribute__((weak)) int {call}() {{ return 2; }}\n" for call in calls)
    )
    build(folder / "lib/libamd_smi.so", ROOT / "tests/standins/amd_smi.c", folder / "rest.c")
    spec = importlib.util.spec_from_file_location("structs", wrapper)
    structs = importlib.util.module_from_spec(spec)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROCM_HOME", str(folder))
        spec.loader.exec_module(structs)
    return major, folder, structs


class AmdNode:
    def __init__(self, major, structs, folder):
        self.major, self.structs, self.folder = major, structs, folder
        for gpu, bus in enumerate(AMD_BUSES):
            self.answer(gpu, "bdf", ctypes.c_uint64(bus << 8))
            self.answer(gpu, "vram", ctypes.c_uint64((gpu + 5) * GIB))

    def answer(self, gpu, call, struct):
        (self.folder / "new").write_bytes(bytes(struct))
        (self.folder / "new").rename(self.folder / f"{gpu}.{call}")

    def table(self, gpu, fields, **changes):
        """The library sets every bit of the fields that a chip does not have."""
        kind = self.structs.amdsmi_gpu_metrics_t
        table = kind.from_buffer_copy(b"\xff" * ctypes.sizeof(kind))
        for name, value in (fields | changes).items():
            if isinstance(value, list):
                getattr(table, name)[: len(value)] = value
            else:
                assert hasattr(table, name)
                setattr(table, name, value)
        self.answer(gpu, "table", table)

    def peers(self, gpu, *buses):
        links = self.structs.amdsmi_link_metrics_t(num_links=sum(map(bool, buses)))
        for port, bus in enumerate([*buses, *[None] * (8 - len(buses))]):
            links.links[port].bdf.as_uint = bus << 8 if bus else NO_PEER
        self.answer(gpu, "links", links)


@pytest.fixture
def amd(rocm, drivers, tmp_path, monkeypatch):
    major, folder, structs = rocm
    drivers("amdgpu", *AMD_BUSES)
    monkeypatch.syspath_prepend(Path(sys.prefix, "amdsmi-7"))  # which ROCm's own 6.x must beat
    monkeypatch.delenv("ROCM_HOME", raising=False)
    monkeypatch.setenv("ROCM_PATH", str(folder))
    monkeypatch.setenv("AMD_ANSWERS", str(tmp_path))
    return AmdNode(major, structs, tmp_path)


def test_each_amd_chip_gives_the_series_that_it_has_under_hips_name_for_it(amd, sample):
    amd.table(0, MI250)
    amd.answer(0, "replays", ctypes.c_uint64(9))
    amd.table(1, MI300)
    amd.peers(1, None, 0xC5, 0x46, 0x66, 0x66)
    amd.table(2, MI300)
    sampled = sample("amd_smi", IN_USE)
    amd.table(1, MI300, firmware_timestamp=2)
    links = {"G1": 10, "0000:46:00.0": 20, "0000:66:00.0/3": 30, "0000:66:00.0/4": 40}
    xgmi = {f"xgmi_read_bytes:{link}": kib * 1024 for link, kib in links.items()}
    xgmi |= {f"xgmi_write_bytes:{link}": (kib + 1) * 1024 for link, kib in links.items()}
    if amd.major == 6:
        xgmi = {
            f"xgmi_{way}_bytes:{port}": kib * 1024
            for way in ("read", "write")
            for port, kib in enumerate(MI300[f"xgmi_{way}_data_acc"])
        }
    assert sampled.latest("G0") == xgmi | {
        "gpu_busy": 87,
        "gpu_memory_busy": 41,
        "gpu_temperature": 71,
        "gpu_memory_temperature": 58,
        "gpu_power": 640,
        "gpu_memory_used": 6 * GIB,
        "sm_clock": 2e9,
        "memory_clock": 1.3e9,
        "throttled": 0,
        "pcie_width": 16,
        "pcie_speed": 32e9,
        "pcie_replays": 3,
        "pcie_bandwidth_inst": 65535,
        "pcie_bandwidth_acc": 123456789,
        "xgmi_width": 16,
        "xgmi_speed": 32,
    }
    sampled.until(lambda: sampled.known("G1", "pcie_replays") and sampled.known("G1", "gpu_busy"))
    assert sampled.latest("G1") == {
        "gpu_busy": 12,
        "gpu_temperature": 44,
        "gpu_power": 310,
        "gpu_memory_used": 5 * GIB,
        "sm_clock": 1.7e9,
        "throttled": 1,
        "pcie_width": 8,
        "pcie_speed": 16e9,
        "pcie_replays": 9,
    }
    assert {name[0] for name in sampled.values} == {"G0", "G1"}


def test_an_amd_table_counts_once_and_its_gaps_are_null(amd, sample):
    amd.table(1, MI300)
    amd.peers(1)  # a driver that does not know them
    sampled = sample("amd_smi", IN_USE[:1])
    changes = [
        {"ppt_residency_acc": 520},
        {"ppt_residency_acc": 520, "current_socket_power": 0xFFFF, "xgmi_read_data_acc": [0]},
        {"ppt_residency_acc": 520, "hbm_thm_residency_acc": 1, "current_socket_power": 700},
    ]
    for count, change in enumerate(changes, 1):
        amd.table(1, MI300, firmware_timestamp=1 + count, **change)
        sampled.until(lambda count=count: len(sampled.known("G0", "gpu_busy")) >= count)
    ticks = len(sampled.values["G0", "gpu_busy"])
    sampled.until(lambda: len(sampled.values["G0", "gpu_busy"]) >= ticks + 3)
    assert sampled.known("G0", "throttled") == [1, 0, 1]
    assert sampled.known("G0", "gpu_power") == [640, 700]
    assert sampled.known("G0", "xgmi_read_bytes", "1") == [10240, 10240]


def test_without_a_list_every_amd_gpu_is_sampled_even_one_with_no_table(amd, sample):
    amd.answer(2, "asic", amd.structs.amdsmi_asic_info_t(market_name=b"Instinct MI300X"))
    sampled = sample("amd_smi", None)
    assert {gpu.device: gpu.model for gpu in sampled.started.gpus} == {
        "0000:c5:00.0": None,
        "0000:26:00.0": None,
        "0000:46:00.0": "Instinct MI300X",
    }
    assert sampled.latest("0000:46:00.0") == {"gpu_memory_used": 7 * GIB}


def test_amd_smi_that_does_not_start_says_what_to_do(amd, sample, monkeypatch, tmp_path, capfd):
    monkeypatch.setenv("AMD_REFUSES", "1")
    problem = sample("amd_smi", None).started.problems["amd_smi"]
    assert re.fullmatch(r"AMD SMI does not start \(.*NO_PERM.*/dev/kfd.*", problem)
    (tmp_path / "lib").mkdir()
    (tmp_path / "empty.c").write_text("int unrelated;")
    build(tmp_path / "lib/libamd_smi.so", tmp_path / "empty.c")
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    assert "does not match its library" in sample("amd_smi", None).started.problems["amd_smi"]
    if not Path("/opt/rocm").exists():
        monkeypatch.setenv("ROCM_PATH", str(tmp_path / "nothing"))
        assert "install ROCm's amd-smi-lib" in sample("amd_smi", None).started.problems["amd_smi"]
    assert capfd.readouterr().out == ""


# Level Zero


@pytest.fixture(scope="module")
def loader(tmp_path_factory):
    library = tmp_path_factory.mktemp("level_zero") / "loader.so"
    build(library, ROOT / "tests/standins/level_zero.c")
    return str(library)


@pytest.fixture
def intel(loader, drivers, monkeypatch):
    """Sets the stand-in's variables."""
    drivers("i915", 0x9A, 0x03)
    monkeypatch.setattr(sysman, "LOADER", loader)
    library = ctypes.CDLL(loader)

    def change(**variables):
        for name, value in variables.items():
            ctypes.c_int.in_dll(library, name).value = value
        time.sleep(0.01)  # no rate is taken over a mere moment

    change(tick=1, start_status=0, reasons=0)
    return change


def test_intel_gpus_give_what_they_have_with_their_tiles_as_one(intel):
    probes = list(level_zero.probes(Wanted(DEFAULT_GROUPS, INTEL)))
    intel(tick=3, reasons=0x8)
    values = read(probes)
    assert of("G1", values) == {
        "gpu_busy": pytest.approx(60),
        "gpu_copy_busy": 25,
        "gpu_power": 560,
        "gpu_temperature": 67,
        "gpu_memory_temperature": 55,
        "sm_clock": 1.5e9,
        "memory_clock": 3.2e9,
        "throttled": 1,
        "throttle_reasons": 0x8,
        "gpu_memory_used": 4000,
        "gpu_memory_read_bytes": 12000,
        "gpu_memory_write_bytes": 6000,
        "pcie_rx_bytes": 3 * 20 * GIB,
        "pcie_tx_bytes": 3 * 64,
        "pcie_replays": 3,
        "pcie_width": 16,
        "pcie_speed": 32e9,
        "fabric_rx_bytes:0.1": 2100,
        "fabric_tx_bytes:0.1": 2103,
        "fabric_rx_bytes:1.3": 2700,
        "fabric_tx_bytes:1.3": 2703,
    }
    assert of("G0", values) == {
        "gpu_busy": 10,
        "gpu_power": 90,
        "sm_clock": None,
        "throttled": 0,
        "throttle_reasons": 0,
        "pcie_width": None,
        "pcie_speed": 16e9,
    }


def test_an_intel_counter_that_stood_still_or_fell_gives_no_rate(intel):
    probes = list(level_zero.probes(Wanted(DEFAULT_GROUPS, INTEL[1:])))
    seen = []
    for tick in (1, 4, 0, 2):
        intel(tick=tick, reasons=0x20)  # a limit that software set is not throttling
        values = of("G1", read(probes))
        seen.append([values[name] for name in ("gpu_power", "gpu_copy_busy", "pcie_tx_bytes")])
        assert values["throttled"] == 0
    assert seen == [[None, None, 64], [560, 25, 256], [None, None, None], [560, 25, 384]]


def test_the_sampler_finds_intel_gpus_or_says_why_not(intel, sample, monkeypatch):
    sampled = sample("level_zero", None)
    models = {gpu.device: gpu.model for gpu in sampled.started.gpus}
    assert models == {"0000:9a:00.0": "Max 1550", "0000:03:00.0": "Arc"}
    sampled.until(lambda: sampled.known("0000:9a:00.0", "pcie_rx_bytes"))
    assert sampled.known("0000:9a:00.0", "pcie_rx_bytes")[0] == 20 * GIB
    intel(start_status=0x78000001)
    assert "zesInit gave 0x78000001" in sample("level_zero", None).started.problems["level_zero"]
    monkeypatch.setattr(sysman, "LOADER", "libnot_installed.so")
    assert "install Level Zero" in sample("level_zero", None).started.problems["level_zero"]


# InfiniBand and the host


@pytest.fixture
def port(tmp_path, monkeypatch):
    """Writes the files of a port."""
    monkeypatch.setattr(infiniband, "ADAPTERS", tmp_path)

    def write(adapter, state="4: ACTIVE", **counters):
        folder = tmp_path / adapter / "ports/1"
        (folder / "counters").mkdir(parents=True, exist_ok=True)
        (folder / "state").write_text(f"{state}\n")
        for name, value in counters.items():
            (folder / "counters" / name).write_text(f"{value}\n")

    return write


def test_active_infiniband_ports_give_bytes_from_words_of_four(port, sample):
    port("mlx5_0", port_xmit_data=2**40, port_rcv_data=25, port_xmit_wait=7)
    port("mlx5_0", symbol_error=1, link_downed=2, port_rcv_errors="N/A (no PMA)")
    port("mlx5_1", "1: DOWN", port_xmit_data=0)
    sampled = sample("infiniband", ())
    expected = {"ib_tx_bytes": 2**42, "ib_rx_bytes": 100, "ib_tx_wait": 7, "ib_errors": 3}
    sampled.until(lambda: all(sampled.known(metric, "mlx5_0:1") for metric in expected))
    assert {metric: sampled.known(metric, "mlx5_0:1")[0] for metric in expected} == expected
    assert not any("mlx5_1:1" in name for name in sampled.values)


def test_an_infiniband_counter_that_is_full_or_was_reset_is_null(port):
    port("mlx4_0", port_xmit_data=0, link_downed=0, symbol_error=0)
    probes = list(infiniband.probes(Wanted(("net",), ())))
    seen = []
    for words, downs in ((1000, 254), (2**32 - 1, 255), (10, 0), (15, 1)):
        port("mlx4_0", port_xmit_data=words, link_downed=downs, symbol_error=255)
        seen.append(list(read(probes).values()))
    assert seen == [[4000, 509], [None, None], [None, None], [4020, 510]]


def test_infiniband_says_why_it_has_nothing(port):
    for state, cause in ((None, "was found"), ("1: DOWN", "is active"), ("4: ACTIVE", "efa_0")):
        if state:
            port("efa_0", state)
        with pytest.raises(Unavailable, match=cause):
            list(infiniband.probes(Wanted(("net",), ())))


def test_an_interfaces_errors_are_those_of_both_ways(tmp_path, monkeypatch):
    header = "Inter-| Receive | Transmit\n face |bytes packets errs drop ...|bytes packets errs\n"
    (table := tmp_path / "dev").write_text(
        header + "  eth0:1000 10 3 50 0 0 0 0 2000 20 4 60 0 0 0 0\n"
    )
    monkeypatch.setattr(host, "INTERFACES", str(table))
    probes = [probe for probe in host.probes(Wanted(("net",), ())) if probe.series[0].link]
    assert read(probes) == {
        ("net_rx_bytes", "eth0"): 1000,
        ("net_tx_bytes", "eth0"): 2000,
        ("net_errors", "eth0"): 7,
    }
    table.write_text(header)
    assert list(read(probes).values()) == [None] * 3
