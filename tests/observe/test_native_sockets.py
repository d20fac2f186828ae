"""Network access from native code, here the C library, to a loopback server that each test starts."""

import os
import socket
import sys
from pathlib import Path

import pytest

from nbdag.observe.native_sockets import IS_SUPPORTED, NativeTrafficDetector
from nbdag.observe.observers.downloads import DownloadObserver

pytestmark = pytest.mark.skipif(not IS_SUPPORTED, reason="only Linux exposes the sockets of a process")

LIBRARY_SOURCE = """
import ctypes, struct
libc = ctypes.CDLL(None)
descriptors = []
def connect(port):
    descriptors.append(libc.socket(2, 1, 0))
    address = struct.pack('H', 2) + struct.pack('!H4B8x', port, 127, 0, 0, 1)
    return libc.connect(descriptors[-1], address, len(address))
def send(): return libc.send(descriptors[-1], b'request', 7, 0)
def close(): return [libc.close(descriptors.pop()) for _ in list(descriptors)]
def fetch(url): return connect(int(url.rpartition(':')[2])), close()
def query(host, port): return connect(int(port)), close()
def open_client(path): return query('127.0.0.1', open(path).read())
def double(number): return number * 2
"""


@pytest.fixture
def port(monkeypatch):
    Path("site-packages").mkdir()
    Path("site-packages/wire.py").write_text(LIBRARY_SOURCE)
    monkeypatch.syspath_prepend("site-packages")
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("SERVICE", f"wire://127.0.0.1:{server.getsockname()[1]}")
        yield server.getsockname()[1]
    sys.modules.pop("wire").close()


@pytest.mark.parametrize(
    ("setup_source", "task_source", "uses_network"),
    [
        ("", "out = wire.connect(PORT)", True),
        ("status = wire.connect(PORT)", "out = wire.send()", True),
        ("", "out = wire.fetch(os.environ['SERVICE'])", True),
        ("settings = {'url': os.environ['SERVICE']}", "out = wire.fetch(settings['url'])", True),
        ("", "out = wire.query('127.0.0.1', NUMBER)", True),
        ("db_host = 'loopback'", "out = wire.query(db_host, NUMBER)", True),
        ("settings = {'host': 'loopback', 'port': NUMBER}", "out = wire.query(**settings)", True),
        ("target = f'loopback:{NUMBER}'", "out = wire.fetch(target)", True),
        ("scheme = 'wire'", "out = wire.fetch(f'{scheme}://loopback:{NUMBER}')", True),
        ("open('settings', 'w').write(str(NUMBER))", "out = wire.open_client('settings')", True),
        ("status = wire.connect(PORT)", "out = wire.double(1)", False),
    ],
)
def test_native_connection_reruns_task(shell, port, setup_source, task_source, uses_network):
    shell.run_all(
        [f"import os, wire\nPORT = NUMBER = {port}\n{setup_source}", f"%%task fetch\n{task_source}"]
    )
    shell.restart()
    shell.run_all()
    state, reason = shell.get_states()["fetch"], shell.get_reason("fetch")
    assert (state, "network" in reason) == ("ran" if uses_network else "cached", uses_network), reason


def test_python_socket_is_not_native_traffic(port):
    import wire

    detector = NativeTrafficDetector()
    with socket.create_connection(("127.0.0.1", port)):
        assert not detector.has_sent_data()
        wire.connect(port)
        assert detector.has_sent_data()


def test_python_socket_that_is_being_closed_is_not_native_traffic(shell, port, monkeypatch):
    """After `detach`, the socket is in the state that `close` passes through on another thread."""
    monkeypatch.setattr(DownloadObserver, "_on_network", lambda *_: None)
    monkeypatch.setattr(NativeTrafficDetector, "may_have_connected", lambda _: False)
    connect = f"socket.create_connection(('127.0.0.1', {port})).detach()"
    shell.run_all(["import socket, wire", f"%%task fetch\nout = wire.double({connect})"])
    os.close(shell.evaluate_literal("out") // 2)
    assert "network" not in shell.get_reason("fetch")


def test_version_of_imported_module_is_no_address(shell, port, monkeypatch):
    monkeypatch.setattr(NativeTrafficDetector, "may_have_connected", lambda _: True)
    shell.run_all(["import logging, wire", "%%task compute\nout = wire.double(logging.INFO)"])
    shell.restart()
    shell.run_all()
    assert shell.get_states() == {"compute": "cached"}, shell.get_reason("compute")
