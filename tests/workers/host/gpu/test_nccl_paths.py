"""One log is from NCCL 2.28.9 on an H200. The other lines follow the libraries' format strings."""

import pytest

from linkgauge.workers.host.gpu.nccl_paths import Paths
from tests.support.commands import ROOT


def read(*texts, gpu=0, paths=None):
    paths = paths or Paths()
    paths.read(f"node1:411:502 [{gpu}] NCCL INFO {text}" for text in texts)
    return paths


def way(end):
    return end["network"], end["nics"], end["gpudirect"]


def hca(number, name, network="IB"):
    return f"NET/{network} : GPU Direct RDMA Enabled for HCA {number} '{name}'"


def test_a_real_log_of_an_all_reduce():
    paths = Paths()
    paths.read((ROOT / "tests/data/nccl-2.28.9-log.txt").read_text().splitlines())
    end = {"network": "Socket", "nics": ["lo"], "gpudirect": False, "channels": 4, "ctas": 4}
    assert paths.of_gpu(0).of_collective(False, []) == {"src": end, "dst": end}
    assert paths.network == "Socket"


LISTED = "NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_3:1/RoCE [RO]; OOB eth0:10.0.0.1<0>"
MERGED = "NET/IB : Using [0]={[0] mlx5_0:1/IB, [1] mlx5_1:1/IB} [1]mlx5_2:1/IB [RO]; OOB ib0:a<0>"
SEND = "Channel 02/1 : 0[0] -> 1[0]"
SENDS = {
    "2.17": (
        [LISTED, "Channel 00/1 : 0[1b000] -> 1[1b000] [send] via NET/IB/1/GDRDMA/Shared"],
        ("IB", ["mlx5_3"], True),
    ),
    "RCCL": (
        [
            LISTED,
            "Channel 00/2 : 0[c1000] -> 1[c000] [send] via NET/IB/0/GDRDMA comm 0x5 nRanks 02",
        ],
        ("IB", ["mlx5_0"], True),
    ),
    "staged": ([LISTED, f"{SEND} [send] via NET/IB/0/Shared"], ("IB", ["mlx5_0"], False)),
    "PXN": ([LISTED, f"{SEND} [send] via NET/IB/1(5)/GDRDMA/Shared"], ("IB", ["mlx5_3"], True)),
    "merged in 2.21": (
        [MERGED, hca(0, "mlx5_0+mlx5_1"), f"{SEND} [send] via NET/IB/0/GDRDMA/Shared"],
        ("IB", ["mlx5_0", "mlx5_1"], True),
    ),
    "merged in 2.26": (
        [LISTED, hca(2, "mlx5_0+mlx5_3"), f"{SEND} [send] via NET/IB/2/GDRDMA(PCI)/Shared"],
        ("IB", ["mlx5_0", "mlx5_3"], True),
    ),
    "unnamed NIC": ([MERGED, f"{SEND} [send] via NET/IB/0/GDRDMA"], ("IB", None, True)),
    "two NICs": (
        [LISTED, f"{SEND} [send] via NET/IB/0/GDRDMA", f"{SEND} [send] via NET/IB/1"],
        ("IB", ["mlx5_0", "mlx5_3"], False),
    ),
    "EFA": (
        [
            "NET/OFI Selected Provider is efa (found 32 nics)",
            hca(3, "rdmap96s0", "AWS Libfabric"),
            f"{SEND} [send] via NET/AWS Libfabric/3/GDRDMA/Shared",
        ],
        ("AWS Libfabric/efa", ["rdmap96s0"], True),
    ),
    "only a ring": (["Channel 00/0 : 0[0] -> 1[0] [send] via NET/IB/0"], (None, None, None)),
    "another peer": (["Channel 00/1 : 0[0] -> 2[0] [send] via NET/IB/0"], (None, None, None)),
    "P2P": ([f"{SEND} via P2P/direct pointer/read"], ("P2P", [], None)),
    "indirect": ([f"{SEND} via P2P/indirect/2[2]"], ("P2P", [], None)),
    "MNNVL": ([f"{SEND} via P2P/MNNVL"], ("MNNVL", [], None)),
    "SHM": (["Channel 00 : 0[0] -> 1[1] via SHM/direct/direct"], ("SHM", [], None)),
}


@pytest.mark.parametrize(("lines", "expected"), SENDS.values(), ids=SENDS)
def test_the_sending_end_of_a_transfer(lines, expected):
    assert way(read(*lines).of_gpu(0).of_pair([(0, 1)])) == expected


@pytest.mark.parametrize("collnet", ["", "16 collnet channels, "])
def test_a_transfer_and_a_collective_have_their_own_channels(collnet):
    line = f"12 coll channels, {collnet}0 nvls channels, 16 p2p channels, 2 p2p channels per peer"
    gpu = read(line).of_gpu(0)
    ends = (
        gpu.of_pair([(0, 1)]),
        gpu.of_collective(True, [(0, 1)])["src"],
        gpu.of_collective(False, [])["src"],
    )
    assert [(end["channels"], end["ctas"]) for end in ends] == [(2, 16), (2, 16), (12, 12)]


def test_gpus_and_tasks_are_kept_apart_but_names_of_nics_stay():
    paths = read(LISTED, f"{SEND} [receive] via NET/IB/0")
    read(f"{SEND} [receive] via NET/IB/1", gpu=1, paths=paths)
    assert [paths.of_gpu(n).of_pair([(0, 1)])["nics"] for n in (0, 1)] == [["mlx5_0"], ["mlx5_3"]]
    paths.forget_communicators()
    read(f"{SEND} [receive] via NET/IB/1", paths=paths)
    assert [paths.of_gpu(n).of_pair([(0, 1)])["nics"] for n in (0, 1)] == [["mlx5_3"], None]


def test_a_collective_tells_the_nics_that_send_from_those_that_receive():
    inside = "Channel 00/0 : 8[0] -> 9[1] via P2P/CUMEM"
    paths = read(LISTED, inside, "Channel 00/0 : 7[7] -> 8[0] [receive] via NET/IB/1/GDRDMA")
    ends = paths.of_gpu(0).of_collective(False, [])
    assert [way(ends[side]) for side in ends] == [("IB", [], True), ("IB", ["mlx5_3"], True)]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["NVLS comm 0x5 headRank 0 nHeads 8 buffSize 1048576"], ("NVLS", [], None)),
        (
            [hca(0, "mlx5_4", "SHARP"), "CollNet 00/0 : 8 [send] via COLLNET/SHARP/0/GDRDMA"],
            ("SHARP", ["mlx5_4"], True),
        ),
    ],
)
def test_a_collective_that_a_switch_reduces(lines, expected):
    assert way(read(*lines).of_gpu(0).of_collective(False, [])["src"]) == expected
