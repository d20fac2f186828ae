"""Revalidation of downloads, against a loopback server that each test starts."""

import threading
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

CLIENTS = {
    "urllib": ("from urllib.request import urlopen", "urlopen(URL).read().decode()"),
    "urlretrieve": (
        "from urllib.request import urlretrieve",
        "None\nurlretrieve(URL, 'copy')\nvalue = open('copy').read()",
    ),
    "requests": ("import requests", "requests.get(URL).text"),
    "session": ("import requests", "requests.Session().get(URL + '/moved').text"),
    "httpx": ("import httpx", "httpx.get(URL + '/moved', follow_redirects=True).text"),
    "pandas": ("import pandas as pd", "pd.read_csv(URL).columns[0]"),
    "base URL and polars": (
        "import requests, polars as pl",
        "pl.read_csv(requests.get(URL + '/data').content).columns[0]",
    ),
    "fsspec": ("import fsspec", "fsspec.open(URL).open().read().decode()"),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, headers = self.server, self.server.get_validators()
        if self.path.endswith("/moved"):
            status, headers = 302, {"Location": "/data.csv"}
        else:
            status = 304 if self.headers.get("If-None-Match", "") == headers.get("ETag") else server.status
        body = server.text.encode() if status == 200 else b""
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if body and self.command != "HEAD":
            server.download_count += 1
            self.wfile.write(body)

    do_HEAD = do_POST = do_GET

    def log_message(self, *_):
        pass


class Server(HTTPServer):
    text, status, download_count, validator = "old", 200, 0, "etag"

    def get_validators(self):
        return {
            "etag": {"ETag": f'"{self.text}"'},
            "date": {"Last-Modified": formatdate(2e6 if self.text == "old" else 1e6, usegmt=True)},
            "recent date": {"Last-Modified": formatdate(4e9, usegmt=True)},
            "none": {},
        }[self.validator]


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Server(("127.0.0.1", 0), Handler) as server:
        # The thread's name prefix keeps the server's own socket events from being attributed to the task.
        threading.Thread(target=server.serve_forever, args=(0.01,), name="nbdag-server").start()
        yield server
        server.shutdown()


def run_twice(shell, server, setup, expression, option=""):
    url = f"URL = 'http://127.0.0.1:{server.server_port}/data.csv'"
    shell.run_all([f"{setup}\n{url}", f"%%task fetch {option}\nvalue = {expression}"])
    server.download_count = 0
    return run_after_restart(shell)


def run_after_restart(shell):
    shell.restart()
    shell.run_all()
    return shell.get_states()["fetch"]


@pytest.mark.parametrize("validator", ["etag", "date"])
@pytest.mark.parametrize("client", CLIENTS)
def test_download_is_restored_until_it_changes(shell, server, client, validator):
    server.validator = validator
    assert run_twice(shell, server, *CLIENTS[client]) == "cached", shell.get_reason("fetch")
    assert (shell.evaluate_literal("value"), server.download_count) == ("old", 0)
    server.text = "new"
    assert (run_after_restart(shell), shell.evaluate_literal("value")) == ("ran", "new")


@pytest.mark.parametrize(
    ("validator", "expression", "reason"),
    [
        ("none", "requests.get(URL).text", "no ETag"),
        ("recent date", "requests.get(URL).text", "no ETag"),
        ("etag", "requests.post(URL).text", "network"),
        ("etag", "requests.get(URL, auth=('user', 'word')).text", "credentials"),
        ("etag", "requests.get(URL, params={'api_key': 'a1b2c3d4e5f6g7h8'}).text", "credentials"),
        (
            "etag",
            "requests.get(URL).text, socket.create_connection(('127.0.0.1', int(URL[17:-9]))).close()",
            "network",
        ),
    ],
)
def test_request_that_cannot_be_revalidated_reruns_task(shell, server, validator, expression, reason):
    server.validator = validator
    assert run_twice(shell, server, "import requests, socket", expression) == "ran"
    assert reason in shell.get_reason("fetch")


@pytest.mark.parametrize(("option", "state"), [("", "failed"), ("ttl=1h", "cached")])
def test_opt_in_reuses_download_only_if_unchanged_or_unverifiable(shell, server, option, state):
    assert run_twice(shell, server, *CLIENTS["urllib"], option) == "cached"
    server.text = "new"
    assert run_after_restart(shell) == "ran"
    server.status, server.validator = 503, "none"
    assert run_after_restart(shell) == state


@pytest.mark.parametrize(
    "expression",
    [
        "pd.read_csv('s3://bucket/data.csv', storage_options=options).columns[0]",
        "fsspec.filesystem('s3', **options).cat_file('bucket/data.csv').decode()",
    ],
)
def test_remote_object_is_restored_until_it_changes(shell, server, monkeypatch, expression):
    # fsspec remembers the latest file system, and replacing that of an earlier test would count as a setting.
    monkeypatch.setattr("s3fs.S3FileSystem._latest", None)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    setup = f"""import fsspec, pandas as pd
options = dict(anon=True, endpoint_url='http://127.0.0.1:{server.server_port}')"""
    assert run_twice(shell, server, setup, expression) == "cached", shell.get_reason("fetch")
    assert (shell.evaluate_literal("value"), server.download_count) == ("old", 0)
    server.text = "new"
    assert (run_after_restart(shell), shell.evaluate_literal("value")) == ("ran", "new")


@pytest.mark.parametrize(
    ("library", "attributes"),
    [("requests", "value.raw.status, value.raw.read()"), ("httpx", "value.http_version, value.read()")],
)
def test_response_that_later_cell_reads_is_restored(shell, server, library, attributes):
    setup = f"import {library}\nURL = 'http://127.0.0.1:{server.server_port}/data.csv'"
    cells = [setup, f"%%task fetch\nvalue = {library}.get(URL)", "text = value.text"]
    expression = f"text, value.headers['etag'], str(value.request.url), value.elapsed, {attributes}"
    shell.run_all(cells)
    expected = shell.evaluate_repr(expression)
    assert run_after_restart(shell) == "cached", shell.get_reason("fetch")
    assert shell.evaluate_repr(expression) == expected


def test_streamed_response_is_left_unread(shell, server):
    run_twice(shell, server, "import requests", "requests.get(URL, stream=True)")
    assert shell.evaluate_literal("value.raw.read()") == b"old"


def test_task_whose_response_holds_token_is_restored_without_storing_token(shell, server, nbdag_home):
    setup = "import requests\nheaders = {'Authorization': 'Bearer ' + 'f3a9c1d7' * 4}"
    assert run_twice(shell, server, setup, "requests.get(URL, headers=headers)", "ttl=1h") == "cached"
    assert not any(b"f3a9c1d7" * 4 in path.read_bytes() for path in nbdag_home.rglob("*") if path.is_file())
