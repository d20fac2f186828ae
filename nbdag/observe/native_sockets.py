"""Detect on Linux the TCP traffic of native code, which raises no audit event."""

import ctypes
import gc
import os
import sys
from functools import cache
from os import fstat, listdir
from typing import NamedTuple

DESCRIPTOR_DIRECTORY = "/proc/self/fd"
NETWORK_COUNTERS_PATH = "/proc/self/net/snmp"
IS_SUPPORTED = sys.platform == "linux" and os.access(NETWORK_COUNTERS_PATH, os.R_OK)
# These constants and the layout of `struct tcp_info` are in <netinet/in.h> and <linux/tcp.h>.
IPPROTO_TCP, TCP_INFO, TCP_LISTEN = 6, 11, 10
TCP_INFO_BYTES = 128
ACKNOWLEDGED_BYTES_FIELD = slice(120, 128)
PORT_FIELD = slice(2, 4)  # This field of `struct sockaddr_in` is at the same offset for IPv6.

_python_socket_inodes: set[int] = set()


class TcpSocket(NamedTuple):
    inode: int
    local_port: bytes
    is_listening: bool
    acknowledged_byte_count: int


class NativeTrafficDetector:
    """Compares the sockets of this process with their state at the time of construction."""

    def __init__(self) -> None:
        self._initial_sockets = _list_tcp_sockets()
        self._initial_connection_count = _count_opened_connections()

    def has_sent_data(self) -> bool:
        """Return whether native code sent data on an outgoing connection that is still open."""
        sockets = _list_tcp_sockets()
        # The Jupyter kernel's own channels are connections that this process accepted on a listening port, so
        # sockets on such a port are ignored.
        server_ports = {socket.local_port for socket in sockets if socket.is_listening}
        inodes = {
            socket.inode
            for socket in sockets - self._initial_sockets
            if socket.local_port not in server_ports
        }
        if not inodes <= _python_socket_inodes:
            _search_python_sockets()
            # Another thread may have closed a Python socket before `_search_python_sockets` found it.
            inodes.intersection_update(socket.inode for socket in _list_tcp_sockets())
        return not inodes <= _python_socket_inodes

    def may_have_connected(self) -> bool:
        """Return whether any process may have opened a TCP connection since this detector was created.

        Unlike `has_sent_data`, this method also detects a connection that is already closed.
        """
        return not IS_SUPPORTED or _count_opened_connections() != self._initial_connection_count


def _list_tcp_sockets() -> set[TcpSocket]:
    """Return the TCP sockets of this process.

    The C library is called, because wrapping a descriptor in a `socket` object may change its blocking mode.
    """
    if not IS_SUPPORTED:
        return set()
    libc = _load_libc()
    buffer, length = ctypes.create_string_buffer(TCP_INFO_BYTES), ctypes.c_uint(TCP_INFO_BYTES)
    length_pointer = ctypes.byref(length)
    sockets = set()
    for descriptor in map(int, listdir(DESCRIPTOR_DIRECTORY)):
        if libc.getsockopt(descriptor, IPPROTO_TCP, TCP_INFO, buffer, length_pointer) == 0:
            info = buffer.raw
            libc.getsockname(descriptor, buffer, length_pointer)
            length.value = TCP_INFO_BYTES
            byte_count = int.from_bytes(info[ACKNOWLEDGED_BYTES_FIELD], sys.byteorder)
            if inode := _get_inode(descriptor):
                sockets.add(TcpSocket(inode, buffer.raw[PORT_FIELD], info[0] == TCP_LISTEN, byte_count))
    return sockets


def record_python_socket(descriptor: int) -> None:
    """Record that a `socket.socket` object owns `descriptor`.

    A later search for that object could fail, because an object gives up its descriptor before closing it.
    """
    _python_socket_inodes.add(_get_inode(descriptor))


def _search_python_sockets() -> None:
    """Add the inode of every `socket.socket` object to `_python_socket_inodes`.

    Traffic on such a socket raises audit events, so it is not counted as traffic of native code.
    """
    if module := sys.modules.get("socket"):
        socket_types = module.socket, *module.socket.__subclasses__()
        for referrer in gc.get_referrers(*socket_types):
            if type(referrer) in socket_types:
                record_python_socket(referrer.fileno())


def _get_inode(descriptor: int) -> int:
    """Return the inode of `descriptor`, or 0 if another thread has closed it."""
    try:
        return fstat(descriptor).st_ino
    except OSError:
        return 0


def _count_opened_connections() -> bytes:
    """Return the counter `ActiveOpens` of the network namespace, which includes other processes."""
    if not IS_SUPPORTED:
        return b""
    with open(NETWORK_COUNTERS_PATH, "rb", buffering=0) as counters:
        names, values = (line.split() for line in counters.read().splitlines() if line.startswith(b"Tcp:"))
    return values[names.index(b"ActiveOpens")]


@cache
def _load_libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)
