"""Reads from the Hugging Face Hub are revalidated by the repository's commit, against a loopback server."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        commit = self.server.commit
        body = json.dumps({"id": "owner/model", "sha": commit}).encode()
        self.send_response(200)
        for name, value in {"Content-Length": len(body), "ETag": commit, "X-Repo-Commit": commit}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch):
    constants = pytest.importorskip("huggingface_hub.constants")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.commit = "a" * 40
        endpoint = f"http://127.0.0.1:{server.server_port}"
        url_template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url_template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", constants.DEFAULT_ETAG_TIMEOUT)
        threading.Thread(target=server.serve_forever, args=(0.01,), name="nbdag-server").start()
        yield server
        server.shutdown()


def run_after_restart(shell):
    shell.restart()
    assert not shell.run_all()[-1].error_name
    return shell.get_states()["load"]


def test_downloaded_file_is_reused_until_repository_has_new_commit(shell, hub):
    shell.run_all("""
        import json, pathlib, huggingface_hub
        def read_commit():
            path = huggingface_hub.hf_hub_download("owner/model", "config.json", cache_dir="models")
            return json.loads(pathlib.Path(path).read_text())["sha"]
        %%task load
        commit = read_commit()
        """)
    run_after_restart(shell)  # The first run has filled the Hub's own cache, which this run only reads.
    assert run_after_restart(shell) == "cached", shell.get_reason("load")
    hub.commit = "b" * 40
    assert (run_after_restart(shell), shell.evaluate_literal("commit")) == ("ran", "b" * 40)


def test_metadata_that_may_change_without_commit_is_not_reused(shell, hub):
    shell.run_all("""
        import huggingface_hub
        %%task load
        api = huggingface_hub.HfApi(huggingface_hub.constants.ENDPOINT)
        download_count = api.model_info("owner/model").downloads
        """)
    assert run_after_restart(shell) == "ran"
