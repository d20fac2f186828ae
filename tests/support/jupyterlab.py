"""Starts a Jupyter server on loopback and drives its notebooks in Chromium."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

TIMEOUT_MS = 60_000
STORE_DIRECTORY_NAME = "nbdag"
JUPYTERLAB_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "apputils-extension/themes": {"adaptive-theme": True},  # the page's colour scheme picks the theme
    "docmanager-extension/plugin": {"autosave": False},
}
NOTEBOOK_PANEL_JS = "jupyterapp.shell.currentWidget"
PIPELINE_CELLS = (
    "%load_ext nbdag",
    "%dag",
    "%%task load\nrows = [1, 2, 3]",
    "%%task total\nsummed = sum(rows)\nprint('sum', summed)",
    "%%task report\nf'report of {summed}'",
    "%%task other\nlen(rows)",
)
LOAD_CELL_INDEX, TOTAL_CELL_INDEX, REPORT_CELL_INDEX, OTHER_CELL_INDEX = range(2, 6)


class JupyterLabServer:
    def __init__(self, directory, url, token, browser):
        self.directory = directory
        self.url = url
        self.token = token
        self.browser = browser

    @contextmanager
    def open_notebook(self, *cells, app="lab", **page_options):
        """Create a notebook of `cells` in a new directory, and open it in `app`: "lab" or "notebook".

        A string in `cells` is the source of a code cell.
        """
        # Results are found by content, so a notebook would otherwise restore those of an earlier test.
        shutil.rmtree(self.directory.with_name(STORE_DIRECTORY_NAME), ignore_errors=True)
        path = self.directory / secrets.token_hex(4) / "pipeline.ipynb"
        path.parent.mkdir()
        kernelspec = {"name": "python3", "display_name": "Python 3"}
        nodes = [nbformat.v4.new_code_cell(cell) if isinstance(cell, str) else cell for cell in cells]
        nbformat.write(nbformat.v4.new_notebook(cells=nodes, metadata={"kernelspec": kernelspec}), path)
        route = f"lab/workspaces/{path.parent.name}/tree" if app == "lab" else "notebooks"
        url = f"{self.url}{route}/{path.parent.name}/{path.name}?token={self.token}"
        with self.browser.new_context(
            **{"viewport": {"width": 1280, "height": 1400}, **page_options}
        ) as context:
            context.set_default_timeout(TIMEOUT_MS)
            try:
                yield NotebookPage(context.new_page(), path, url)
            finally:
                self.stop_kernels()

    def stop_kernels(self):
        for session in json.loads(self._call_api("GET", "sessions")):
            self._call_api("DELETE", f"sessions/{session['id']}")

    def _call_api(self, method, path):
        request = urllib.request.Request(f"{self.url}api/{path}?token={self.token}", method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return response.read()


class NotebookPage:
    def __init__(self, page, path, url):
        self.page = page
        self.path = path
        self.url = url
        self.graph = page.locator(".nbdag-live")
        self.panel = page.locator(".nbdag-panel")
        self.requested_urls = []
        page.on("request", lambda request: self.requested_urls.append(request.url))
        page.on("dialog", lambda dialog: dialog.accept())  # "leave with unsaved changes?"
        self.load_page()

    def load_page(self):
        self.page.goto(self.url)
        self.wait_for_kernel()

    def wait_for_kernel(self):
        kernel = f"window.jupyterapp && {NOTEBOOK_PANEL_JS}?.sessionContext?.session?.kernel"
        self.page.wait_for_function(f"({kernel})?.connectionStatus === 'connected'")
        self.page.evaluate(f"({kernel}).requestExecute({{code: '', silent: true}}).done.then(() => null)")

    def get_kernel_status(self):
        return self.page.evaluate(f"{NOTEBOOK_PANEL_JS}.sessionContext.session.kernel.status")

    def execute_command(self, name, wait=True):
        self.page.evaluate(
            "async ([name, wait]) => { const end = jupyterapp.commands.execute(name); if (wait) await end }",
            [name, wait],
        )

    def run_all(self, wait=True):
        self.execute_command("notebook:run-all-cells", wait)

    def select_cell(self, index):
        self.page.evaluate(
            f"index => {{ const {{ content }} = {NOTEBOOK_PANEL_JS};"
            " content.deselectAll(); content.activeCellIndex = index }",
            index,
        )

    def run_cell(self, index, wait=True):
        self.select_cell(index)
        self.execute_command("notebook:run-cell", wait)

    def edit_cell(self, index, source):
        self.page.evaluate(
            f"([n, text]) => {NOTEBOOK_PANEL_JS}.model.cells.get(n).sharedModel.setSource(text)",
            [index, source],
        )

    def restart_kernel(self):
        self.page.evaluate(f"{NOTEBOOK_PANEL_JS}.sessionContext.restartKernel()")
        self.wait_for_kernel()

    def save(self):
        self.page.evaluate(f"{NOTEBOOK_PANEL_JS}.context.save()")
        return nbformat.read(self.path, as_version=4)

    def save_until_contains(self, html):
        """Save repeatedly until an output contains `html`, because the static fallback is updated late."""
        deadline = time.monotonic() + TIMEOUT_MS / 1000
        while html not in str(saved := self.save()):
            assert time.monotonic() < deadline, f"{html} was never saved"
        return saved

    def save_and_get_outputs(self):
        """Save, and return the text of each output of each cell."""
        cells = self.save().cells
        return [
            [output.get("text") or output.data["text/plain"] for output in cell.outputs] for cell in cells
        ]

    def locate_cell(self, index):
        return self.page.locator(".jp-Notebook .jp-Cell").nth(index)

    def locate_output(self, index):
        return self.locate_cell(index).locator(".jp-OutputArea").first

    def locate_node(self, task):
        return self.graph.locator(f'[data-task="{task}"]')

    def locate_button(self, name):
        return self.graph.get_by_role("button", name=name, exact=True)

    def expect_states(self, **states):
        for task, state in states.items():
            expect(self.locate_node(task)).to_have_attribute("data-state", state)


@contextmanager
def start_jupyterlab(root_directory: Path):
    """Start the server and the browser. Jupyter and nbdag write only under `root_directory`."""
    if not shutil.which("chromium"):
        pytest.skip("needs `chromium` on PATH")
    directory = root_directory / "notebooks"
    token = secrets.token_hex(16)
    directory.mkdir()
    for plugin, settings in JUPYTERLAB_SETTINGS.items():
        path = root_directory / "config/lab/user-settings/@jupyterlab" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings))
    directory_names = {
        "JUPYTER_CONFIG_DIR": "config",
        "JUPYTER_DATA_DIR": "data",
        "JUPYTER_RUNTIME_DIR": "runtime",
        "IPYTHONDIR": "ipython",
        "NBDAG_HOME": STORE_DIRECTORY_NAME,
    }
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"),
        f"--IdentityProvider.token={token}",
        "--LabApp.expose_app_in_browser=True",
        "--LabApp.extension_manager=readonly",
        "--JupyterNotebookApp.expose_app_in_browser=True",
    ]
    environment = os.environ | {
        name: str(root_directory / directory_name) for name, directory_name in directory_names.items()
    }
    environment.pop("PYTEST_CURRENT_TEST", None)  # would stop ipykernel from forwarding descriptors 1 and 2
    expect.set_options(timeout=TIMEOUT_MS)
    with (root_directory / "server.log").open("w") as log, sync_playwright() as playwright:
        server = subprocess.Popen(command, cwd=directory, env=environment, stdout=log, stderr=log)
        try:
            with playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser:
                yield JupyterLabServer(
                    directory, _wait_for_server_url(server, root_directory), token, browser
                )
        finally:
            server.terminate()
            server.wait()


def _wait_for_server_url(server, root_directory):
    server_info_path = root_directory / "runtime" / f"jpserver-{server.pid}.json"
    while not (server_info_path.exists() and server_info_path.read_text().endswith("}")):
        assert server.poll() is None, (root_directory / "server.log").read_text()
        time.sleep(0.1)
    return json.loads(server_info_path.read_text())["url"]
