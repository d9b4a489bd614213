"""Runs a command, whose ranks and workers are forks of this process if guest_python.py starts them.

Imports take twenty times as long under emulation, and this way they are done once. A fork takes the
namespaces, environment, directory and open files of the process that asked for it.
"""

import ctypes
import fcntl
import gc
import marshal
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
from importlib import import_module

from tests.support import guest_python

_WORKER = "linkgauge.workers.process.worker"
_MODULES = ("linkgauge.orchestrator.cli.commands", "linkgauge.workers.transports.rdma", _WORKER)
_MOUNT_UTS_IPC_PID_NET = 0x20000 | 0x4000000 | 0x8000000 | 0x20000000 | 0x40000000
_FILES = 256


def ends_first(process, other):
    """Wait until a process has ended or `other` is readable, and tell whether it was the first."""
    ended = os.pidfd_open(process)
    try:
        return ended in select.select([ended, other], [], [])[0]
    finally:
        os.close(ended)


def accept(command):
    """Return a client in each fork. This process exits as the command does."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        server.bind(guest_python.ADDRESS)
        server.listen()
        process = subprocess.Popen(command)
        while not ends_first(process.pid, server):
            client, _ = server.accept()
            if not os.fork():
                return client
            client.close()
    os.unlink(guest_python.ADDRESS)  # noqa: PTH108
    os._exit(process.wait())


def take_place_of(client):
    """Return the client's arguments in a process like it, which ends if the client does."""
    request, (asker, *files), _, _ = socket.recv_fds(client, 1 << 20, _FILES)
    arguments, environment, directory, numbers = marshal.loads(request)
    assert ctypes.CDLL(None).setns(asker, _MOUNT_UTS_IPC_PID_NET) == 0
    if child := os.fork():  # Only a child is in the new PID namespace.
        for file in files:
            os.close(file)
        if ends_first(child, asker):
            client.send(b"%d" % os.waitstatus_to_exitcode(os.wait()[1]))
        else:
            os.kill(child, signal.SIGKILL)
            os.wait()
        os._exit(0)
    client.close()
    aside = [fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, _FILES) for file in files]
    for file in (asker, *files):
        os.close(file)
    for file, number in zip(aside, numbers, strict=True):
        os.dup2(file, number)
        os.close(file)
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    return arguments


if __name__ == "__main__":
    gc.disable()
    for name in _MODULES:
        import_module(name)
    del sys.modules[_WORKER]
    gc.freeze()
    gc.enable()
    sys.argv = take_place_of(accept(sys.argv[1:]))
    sys.executable = guest_python.__file__
    if sys.argv[0] == _WORKER:
        sys.argv[-1] = str(os.getppid())  # It exits unless this names its parent.
    runpy.run_module(sys.argv[0], run_name="__main__")
