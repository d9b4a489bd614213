"""Makes TCP connections between two ranks of one run, and lets nobody else in."""

import errno
import hmac
import os
import selectors
import socket
import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from linkgauge.workers.host.network import address_family
from linkgauge.workers.protocol.messages import OUTAGE_S, OpFailure
from linkgauge.workers.transports.base import OpError
from linkgauge.workers.transports.binding import bind_to_device, leave_by
from linkgauge.workers.transports.steering import Steering

Offer = tuple[str, int, bytes]
"""A listener offers its address, its port and a nonce."""

_TOKEN_BYTES = 32
_RETRY_S = 0.2
_NO_ROUTE = (errno.EHOSTUNREACH, errno.ENETUNREACH, errno.ENETDOWN)
"""A link that has lost its carrier gives these errors at once, so the attempt is repeated."""
_SO_MAX_PACING_RATE = 47
_MAX_UNAUTHENTICATED = 64


def _token(secret: bytes, nonce: bytes, stream: int) -> bytes:
    """A token proves knowledge of the secret without sending it, and opens one connection only."""
    return hmac.digest(secret, nonce + stream.to_bytes(2, "big"), "sha256")


def server(address: str, interface: str | None, backlog: int) -> socket.socket:
    """With an interface, the connections send and receive only through that one."""
    with ExitStack() as on_failure:
        own = socket.create_server((address, 0), family=address_family(address), backlog=backlog)
        on_failure.enter_context(own)
        if interface:
            bind_to_device(own, interface)
        on_failure.pop_all()
    return own


class TcpListener:
    """A listener stays open on one address until the op's streams have connected."""

    def __init__(
        self, address: str, streams: int, secret: bytes, interface: str | None = None
    ) -> None:
        self._socket = server(address, interface, streams + 128)
        self._socket.setblocking(False)
        self.offer: Offer = (address, self._socket.getsockname()[1], os.urandom(16))
        self._expected = {
            _token(secret, self.offer[2], stream): stream for stream in range(streams)
        }
        self._is_stopped = False

    def accept(self) -> Iterator[tuple[int, socket.socket]]:
        """Yield each stream's number and connection. One that stays silent holds up no other."""
        heard: dict[socket.socket, bytes] = {}
        with self._socket, selectors.DefaultSelector() as selector:
            selector.register(self._socket, selectors.EVENT_READ)

            def forget(connection: socket.socket) -> socket.socket:
                selector.unregister(connection)
                del heard[connection]
                return connection

            while self._expected and not self._is_stopped:
                ready = {key.fileobj for key, _ in selector.select(0.1)}
                for connection in [connection for connection in heard if connection in ready]:
                    piece = b""
                    with suppress(OSError):
                        piece = connection.recv(_TOKEN_BYTES - len(heard[connection]))
                    token = heard[connection] = heard[connection] + piece
                    if (stream := self._expected.pop(token, None)) is not None:
                        yield stream, _tuned(forget(connection))
                    elif not piece or len(token) == _TOKEN_BYTES:
                        forget(connection).close()
                if self._socket in ready:
                    with suppress(OSError):
                        connection = self._socket.accept()[0]
                        heard[connection] = b""
                        selector.register(connection, selectors.EVENT_READ)
                    if len(heard) > len(self._expected) + _MAX_UNAUTHENTICATED:
                        forget(next(iter(heard))).close()
            for connection in heard:
                connection.close()

    def stop(self) -> None:
        self._is_stopped = True

    def close(self) -> None:
        self._socket.close()


def connect(
    offer: Offer,
    stream: int,
    secret: bytes,
    interface: str | None,
    outage_s: float = OUTAGE_S,
    steering: Steering | None = None,
) -> socket.socket:
    """Open one stream, whose bytes leave by `interface` if that is given.

    The connection, and the attempt to make it, outlive silence of up to `outage_s`.
    """
    address, port, nonce = offer
    began = time.monotonic()
    traced = steering.connect() if steering else None
    while True:
        try:
            with ExitStack() as on_failure:
                connection = traced or socket.socket(address_family(address))
                on_failure.enter_context(connection)
                connection.settimeout(max(_RETRY_S, began + outage_s - time.monotonic()))
                if interface and not traced:
                    leave_by(connection, interface, address)
                if not traced:
                    connection.connect((address, port))
                _limit_silence(_tuned(connection), outage_s)
                connection.sendall(_token(secret, nonce, stream))
                on_failure.pop_all()
            return connection
        except OSError as error:
            waited_s = time.monotonic() - began
            if traced or error.errno not in _NO_ROUTE or waited_s >= outage_s:
                by = f" by {interface}" if interface else ""
                cause = (
                    f"cannot connect to {address}{by} ({error.strerror or error}, after "
                    f"{waited_s:.0f} s). Check the link, the routes and any firewall"
                )
                raise OpError(OpFailure("failed", "unreachable", cause)) from error
        time.sleep(_RETRY_S)


def broken(error: OSError, peer: str, outage_s: float) -> OpFailure:
    """Describe the error of a connection that was open."""
    if error.errno == errno.ETIMEDOUT or error.errno in _NO_ROUTE:
        return OpFailure("timeout", "unreachable", f"nothing reached {peer} for {outage_s:g} s")
    return OpFailure("failed", "unreachable", f"lost the connection to {peer}: {error.strerror}")


def pace(connection: socket.socket, bytes_per_s: int) -> None:
    """The rate is given in 64 bits, of which older kernels take only 32."""
    connection.setsockopt(socket.SOL_SOCKET, _SO_MAX_PACING_RATE, struct.pack("=Q", bytes_per_s))


def _limit_silence(connection: socket.socket, outage_s: float) -> None:
    """A source that waits for an answer has nothing in flight, so keep-alives stand in for it."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, round(outage_s * 1000))
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL):
        connection.setsockopt(socket.IPPROTO_TCP, option, 1)


def receive_all(connection: socket.socket, view: memoryview) -> bool:
    """Fill the view, or return False if the other end hangs up first."""
    done = connection.recv_into(view, 0, socket.MSG_WAITALL)
    while done and done < len(view):  # Linux moves at most 2 GiB in one call
        view = view[done:]
        done = connection.recv_into(view, 0, socket.MSG_WAITALL)
    return done > 0


def hang_up(connection: socket.socket) -> None:
    """Unlike closing, this wakes a thread that is blocked on the connection."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def _tuned(connection: socket.socket) -> socket.socket:
    connection.settimeout(None)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection
