#!/usr/bin/env -S python -IS
"""Stands for `python` under guest_forks.py, which runs `-m MODULE` in this process's place."""

import marshal
import os
import socket
import sys

ADDRESS = "/run/forks"

if __name__ == "__main__":
    if sys.argv[1] != "-m":
        os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
    listed = os.listdir("/proc/self/fd")  # noqa: PTH208
    files = [int(name) for name in listed if os.access(f"/proc/self/fd/{name}", os.F_OK)]
    request = (sys.argv[2:], dict(os.environ), os.getcwd(), files)  # noqa: PTH109
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        server.connect(ADDRESS)
        socket.send_fds(server, [marshal.dumps(request)], [os.pidfd_open(os.getpid()), *files])
        sys.exit(int(server.recv(8)))
