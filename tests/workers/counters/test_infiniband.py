"""InfiniBand ports are read from files written for the test."""

import pytest

from linkgauge.workers.counters import infiniband
from linkgauge.workers.counters.base import CounterSelection, Unavailable
from tests.support.sampled import read


@pytest.fixture
def port(tmp_path, monkeypatch):
    """Return a function that writes the files of a port."""
    monkeypatch.setattr(infiniband, "ROOT", tmp_path)

    def write(adapter, state="4: ACTIVE", under="counters", **counters):
        folder = tmp_path / "sys/class/infiniband" / adapter / "ports/1"
        (folder / under).mkdir(parents=True, exist_ok=True)
        (folder / "state").write_text(f"{state}\n")
        for name, value in counters.items():
            (folder / under / name).write_text(f"{value}\n")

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
    probes = list(infiniband.probes(CounterSelection(("net",), ())))
    seen = []
    for words, downs in ((1000, 3), (2**32 - 1, 255), (2**32 - 1, 255), (10, 0), (15, 1)):
        port("mlx4_0", port_xmit_data=words, link_downed=downs, symbol_error=255)
        seen.append(list(read(probes).values())[:2])
    # The read that first finds the errors full still shows their rise.
    assert seen == [[4000, 258], [None, 510], [None, None], [None, None], [4020, 511]]


def test_infiniband_says_why_it_has_nothing(port):
    for state, cause in ((None, "was found"), ("1: DOWN", "is active"), ("4: ACTIVE", "efa_0")):
        if state:
            port("efa_0", state)
        with pytest.raises(Unavailable, match=cause):
            list(infiniband.probes(CounterSelection(("net",), ())))


def test_a_port_without_a_counters_folder_gives_its_drivers_plain_bytes(port):
    port("rdmap79s0", under="hw_counters", tx_bytes=2**32 - 1, rx_bytes=25, rx_drops=3)
    port("bnxt_re0", port_xmit_data=10)
    port("bnxt_re0", under="hw_counters", tx_bytes=999)
    probes = infiniband.probes(CounterSelection(("net",), ()))
    assert [(p.series[0].link, p.series[0].metric, *p.read()) for p in probes] == [
        ("bnxt_re0:1", "ib_tx_bytes", 40),
        ("rdmap79s0:1", "ib_tx_bytes", 2**32 - 1),
        ("rdmap79s0:1", "ib_rx_bytes", 25),
        ("rdmap79s0:1", "ib_errors", 3),
        ("rdmap79s0:1", "ib_drops", 3),
    ]


def test_retries_drops_and_outages_have_series_of_their_own(port):
    port("mlx5_0", symbol_error=1, link_downed=2, port_xmit_discards=4)
    port("mlx5_0", under="hw_counters", packet_seq_err=8, local_ack_timeout_err=16)
    port("mlx5_0", under="hw_counters", req_transport_retries_exceeded=32, rnr_nak_retry_err=64)
    values = read(infiniband.probes(CounterSelection(("net",), ())))
    assert {metric: value for (metric, _), value in values.items()} == {
        "ib_errors": 7,
        "ib_link_downs": 2,
        "ib_drops": 4,
        "ib_retries": 24,
        "ib_retry_failures": 32,
    }


def test_a_roce_port_gives_its_signs_of_congestion(port, tmp_path, monkeypatch):
    marks = {"np_ecn_marked_roce_packets": 1, "np_cnp_sent": 2, "rp_cnp_handled": 4}
    port("mlx5_0", under="hw_counters", **marks)
    adapter = tmp_path / "sys/class/infiniband/mlx5_0"
    (adapter / "ports/1/link_layer").write_text("Ethernet\n")
    (adapter / "device/net/ens1").mkdir(parents=True)
    counts = {"rx_prio3_pause": 8, "rx_prio4_pause": 16, "tx_prio3_pause": 32}
    counts |= {"rx_prio3_pause_duration": 64, "rx_pause_ctrl_phy": 24}
    monkeypatch.setattr(infiniband.ethtool, "statistics", {"ens1": counts}.get)
    assert read(infiniband.probes(CounterSelection(("net",), ()))) == {
        ("ib_ecn_marks", "mlx5_0:1"): 1,
        ("ib_cnps_sent", "mlx5_0:1"): 2,
        ("ib_cnps_handled", "mlx5_0:1"): 4,
        ("net_pauses_sent", "ens1"): 32,
        ("net_pauses_received", "ens1"): 24,
    }
