"""Network access, against a loopback server that each test starts, and dependence on the current date."""

import os
import textwrap
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.observe.differential import DifferentialCase, assert_matches_plain_python, run_as_notebook

CLIENTS = {
    "polars": ("", "out = pl.read_csv(URL).item()"),
    "polars, with a computed URL": (
        "",
        "out = pl.scan_csv('://'.join(['http', f'127.0.0.1:{PORT}/a.csv'])).collect().item()",
    ),
    "polars, with a base URL": (
        "BASE = URL.removesuffix('a.csv')",
        "out = pl.scan_csv(BASE + 'a.csv').collect().item()",
    ),
    "asyncio": (
        """
        import asyncio
        async def get():
            reader, writer = await asyncio.open_connection('127.0.0.1', PORT)
            writer.write(b'GET /a.csv\\r\\n\\r\\n')
            return await reader.read()
        """,
        "out = asyncio.run(get())",
    ),
    "a connection made earlier": (
        "import http.client as web; link = web.HTTPConnection('127.0.0.1', PORT); link.connect()",
        "link.request('GET', '/a.csv'); out = link.getresponse().read()",
    ),
    "a thread": (
        "import urllib.request as web; from concurrent.futures import ThreadPoolExecutor",
        "out = ThreadPoolExecutor().submit(web.urlopen, URL).result().read()",
    ),
}


class Handler(SimpleHTTPRequestHandler):
    def send_response(self, code, message=None):
        """Answer a range request, as polars sends, with the whole three-byte body."""
        super().send_response(206 if "Range" in self.headers else code, message)
        self.send_header("Content-Range", "bytes 0-2/3")

    def send_header(self, keyword, value):
        if keyword != "Last-Modified":  # Without this header, no download can be revalidated.
            super().send_header(keyword, value)


@pytest.fixture
def port(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.mark.parametrize("client", CLIENTS)
def test_network_access_reruns_task(client, port):
    setup_cell, task = CLIENTS[client]
    address = f"PORT = {port}; URL = f'http://127.0.0.1:{{PORT}}/a.csv'\n---\n"
    assert_matches_plain_python(
        DifferentialCase(
            task,
            "put('../a.csv', 'v\\n<N>')",
            address + textwrap.dedent(setup_cell),
            rerun_reason="network" if client.startswith(("polars", "asyncio")) else "no ETag",
        ),
        run_as_notebook,
    )


@pytest.mark.parametrize(("option", "state"), [("", "ran"), ("cache=on", "cached"), ("ttl=1h", "cached")])
def test_cache_opt_in_reuses_network_task_and_dependents(shell, port, option, state):
    Path("a.csv").write_text("v")
    shell.run_all(f"""
        from urllib.request import urlopen
        %%task fetch {option}
        text = urlopen("http://127.0.0.1:{port}/a.csv").read()
        %%task measure
        size = len(text)
    """)
    shell.restart()
    shell.run_all()
    assert shell.get_states() == {"fetch": state, "measure": "cached"}


@pytest.fixture
def next_day():
    """Switch to a time zone with a later date, through `putenv`, which leaves `os.environ` unchanged."""

    def set_time_zone(zone):
        os.putenv("TZ", zone) if zone else os.unsetenv("TZ")
        time.tzset()

    set_time_zone("WEST+12")
    yield partial(set_time_zone, "EAST-14")
    set_time_zone(os.getenv("TZ"))


@pytest.mark.parametrize(
    ("parsed", "holds"),
    [
        ("parse('10:00')", False),
        ("parse('March 2020')", False),
        ("pd.to_datetime(['10:00'], format='mixed')[0]", False),
        ("parse('10:00 5 March 2020')", True),
        ("parse('10:00', default=pd.Timestamp(0))", True),
        ("pd.Timestamp('March 2020')", True),
    ],
)
@pytest.mark.parametrize("restart", [False, True])
def test_date_completed_from_today_is_valid_for_one_day(shell, next_day, parsed, holds, restart):
    shell.run_all(f"""
        import pandas as pd
        from dateutil.parser import parse
        %%task when
        moment = {parsed}
        %%task day
        text = str(moment)
    """)
    shell.restart()
    shell.run_all()
    assert shell.get_states() == {"when": "cached", "day": "cached"}
    next_day()
    if restart:
        shell.restart()
    shell.run_all() if restart else shell.run_cell(2)
    assert shell.get_states()["when"] == ("cached" if holds else "ran")
    assert shell.evaluate_literal(f"text == str({parsed})")
