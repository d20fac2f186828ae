"""A task that opts in to caching still runs when an input without a fingerprint has another configuration."""

import sys
from pathlib import Path

import pytest

# A polling object cannot be pickled, so a `Channel` has no fingerprint.
LIBRARY_SOURCE = """
import select
class Channel:
    def __init__(self, address):
        self.address, self.poller = address, select.poll()
"""
CLIENT_SOURCE = """
import os, transport
class Client:
    def __init__(self, url):
        self.channel = transport.Channel(url)
        self.url = url
        self.request_count = 0
    def fetch(self):
        setattr(self, 'request_count', self.request_count + 1)
        return self.url
def get_url():
    return os.environ['SHOP_' + 'URL']
def connect():
    return transport.Channel('staging')
"""


@pytest.fixture(autouse=True)
def client_module(monkeypatch):
    Path("shop_client.py").write_text(CLIENT_SOURCE)
    Path("site-packages").mkdir()
    Path("site-packages/transport.py").write_text(LIBRARY_SOURCE)
    monkeypatch.syspath_prepend(".")
    monkeypatch.syspath_prepend("site-packages")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("SHOP_URL", "staging")
    yield
    sys.modules.pop("transport", None)
    sys.modules.pop("shop_client", None)


def restart_and_run(shell):
    shell.restart()
    sys.modules.pop("shop_client", None)
    shell.run_all()


@pytest.mark.parametrize(
    ("setup_source", "expression"),
    [
        ("client = shop_client.Client(shop_client.get_url())", "client.url"),
        ("client = {'main': [shop_client.Client(shop_client.get_url())]}", "client['main'][0].url"),
        ("url = shop_client.get_url()\nclient = transport.Channel(url)", "client.address"),
        ("client = shop_client.connect()", "client.address"),
        (
            "client = shop_client.Client('')\n---\n"
            "def configure(target): setattr(target, 'url', shop_client.get_url())\n"
            "results = [configure(target) for target in [client]]",
            "client.url",
        ),
    ],
)
def test_opt_in_runs_after_configuration_changes(shell, monkeypatch, setup_source, expression):
    shell.run_all(f"import shop_client, transport\n{setup_source}\n%%task read ttl=1h\nvalue = {expression}")
    restart_and_run(shell)
    assert shell.get_states() == {"read": "cached"}
    if "connect" in setup_source:
        Path("shop_client.py").write_text(CLIENT_SOURCE.replace("staging", "production"))
    else:
        monkeypatch.setenv("SHOP_URL", "production")
    restart_and_run(shell)
    assert shell.evaluate_literal("value") == "production"


def test_unrelated_variables_and_request_counts_do_not_prevent_reuse(shell):
    shell.run_all(
        [
            "import shop_client, time\nstart = time.time()\nclient = shop_client.Client('staging')",
            "%%task first cache=on\nfirst = client.fetch()",
            "%%task second cache=on\nsecond = client.fetch()",
        ]
    )
    restart_and_run(shell)
    assert shell.get_states() == {"first": "cached", "second": "cached"}
