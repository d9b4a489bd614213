"""A process of its own writes a log as NCCL does: through C, to the file that getenv names."""

import json
import os
import subprocess
import sys

import pytest

from linkgauge.workers.host import environment
from linkgauge.workers.host.gpu.nccl import explain

LINES = [
    "n1:7:7 [0] NCCL INFO NCCL version 2.28.9+cuda13.0",
    "n1:7:7 [0] NCCL INFO Using network IB",
    "",
    "[2026-01-01 10:00:00] n1:7:9 [0] misc/ibvwrap.cc:194 NCCL WARN Call to ibv_reg_mr failed",
]
SCRIPT = f"""
import ctypes, json, os, sys
from linkgauge.workers.host.gpu.nccl_log import nccl_log, without_banner
before, log, libc = dict(os.environ), nccl_log(), ctypes.CDLL(None)
libc.getenv.restype, libc.fopen.restype = ctypes.c_char_p, ctypes.c_void_p
file = ctypes.c_void_p(libc.fopen(libc.getenv(b"NCCL_DEBUG_FILE"), b"w"))
with without_banner():
    os.write(1, b"a banner")
    for line in {LINES!r} * int(sys.argv[1]):
        libc.fputs(line.encode() + b"\\n", file)
    libc.fflush(file)
    warnings = log.warnings()
assert os.environ == before
settings = [libc.getenv(name).decode() for name in (b"NCCL_DEBUG", b"NCCL_DEBUG_SUBSYS")]
with log.paths() as paths:
    json.dump([settings, paths.network, warnings[-1]], sys.stderr)
"""


@pytest.fixture
def log(tmp_path):
    """Return what NCCL was told to log, and what the user saw on stdout."""

    def log(times=1, **variables):
        others = {name: value for name, value in os.environ.items() if "NCCL" not in name}
        env = others | {"NCCL_CONF_FILE": str(tmp_path / "nccl.conf")} | variables
        command = [sys.executable, "-c", SCRIPT, str(times)]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stderr
        settings, *learnt = json.loads(done.stderr)
        assert learnt == ["IB", "Call to ibv_reg_mr failed"]
        return settings, done.stdout.splitlines()

    return log


def test_a_log_larger_than_a_pipe_is_read_in_silence(log):
    assert log(times=2000) == (["INFO", "INIT,NET"], [])


@pytest.mark.parametrize(
    ("level", "subsystems", "settings", "shown"),
    [
        ("VERSION", "", ["INFO", "INIT,NET"], ["NCCL version 2.28.9+cuda13.0"]),
        ("warn", "COLL", ["INFO", "INIT,NET"], ["NCCL version 2.28.9+cuda13.0", LINES[-1]]),
        ("INFO", "", ["INFO", "INIT,NET,BOOTSTRAP,ENV"], LINES),
        ("TRACE", "^net,COLL", ["TRACE", "^COLL"], LINES),
    ],
)
def test_the_user_sees_what_they_asked_for(log, level, subsystems, settings, shown):
    assert log(NCCL_DEBUG=level, NCCL_DEBUG_SUBSYS=subsystems) == (settings, shown)


def test_the_users_file_may_be_named_in_nccls_configuration(log, tmp_path):
    (tmp_path / "nccl.conf").write_text(f"NCCL_DEBUG=INFO\nNCCL_DEBUG_FILE={tmp_path}/%%.%p.log\n")
    assert log()[1] == []
    (written,) = tmp_path.glob("%.[0-9]*.log")
    assert written.read_text().splitlines() == LINES


@pytest.mark.parametrize(
    ("version", "text", "expected"),
    [(22809, "", ["8"]), (22902, "", []), (21701, "NCCL_NCHANNELS_PER_NET_PEER=1", [])],
)
def test_channels_are_set_where_neither_nccl_nor_the_user_fits_them(
    monkeypatch, tmp_path, version, text, expected
):
    (tmp_path / "nccl.conf").write_text(text)
    monkeypatch.setenv("NCCL_CONF_FILE", str(tmp_path / "nccl.conf"))
    monkeypatch.delenv("NCCL_NCHANNELS_PER_NET_PEER", raising=False)
    monkeypatch.setenv("NCCL_GRAPH_REGISTER", "1")
    values = []
    with monkeypatch.context() as patch:
        patch.setattr(os, "putenv", lambda name, value: values.append(value))
        environment.set_nccl_defaults(version)
    assert values == expected


@pytest.mark.parametrize(
    ("limit_bytes", "first", "matters"),
    [
        (65536, "Call to ibv_create_cq failed with error Cannot allocate memory", True),
        (None, "Call to ibv_reg_mr_iova2 failed with error Bad address", False),
        (65536, "socketStartConnect: Connection refused", False),
    ],
)
def test_an_error_gives_the_memlock_limit_where_it_matters(
    monkeypatch, limit_bytes, first, matters
):
    monkeypatch.setattr("linkgauge.workers.host.memlock.limit_bytes", lambda: limit_bytes)
    last = "Failed to execute operation Connect from rank 0, retcode 2"
    sentences = list(explain(f"{last}\n", [first, last], "IB"))
    assert sentences[:2] == [f"NCCL's last message: {last}", f"Its first warning: {first}"]
    assert sentences[-1].startswith("The memlock limit is 64 KiB") == matters
