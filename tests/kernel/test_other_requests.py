"""Hidden requests, subshells, other threads, display settings and VS Code's buttons, in a real kernel."""

import os

import pytest

from tests.support.editor import Editor, ProcessKernel
from tests.support.notebook_driver import strip_headers

LOAD = "%load_ext nbdag"
WAIT_SOURCE = "import os, time\ndef wait_for(path):\n    while not os.path.exists(path): time.sleep(0.01)"


def test_hidden_request_adds_no_node_and_waits_for_no_task(tmp_path):
    sources = [LOAD, WAIT_SOURCE, "x = 0", "%%task slow parallel\nwait_for('done')\nx = 1"]
    with Editor(tmp_path, "vscode", sources, ProcessKernel) as editor:
        editor.run_all()
        assert editor.send_hidden_request("viewed = x\nprint(viewed)").stdout == "0\n"
        (tmp_path / "done").touch()
        editor.insert_cell(4, "print(x, len(get_ipython().nbdag_session.engine.graph.nodes))")
        editor.insert_cell(5, "%dag export -o pipeline.py")
        assert [output.stdout for output in editor.run_cells(4, 5)] == ["1 5\n", ""]
    assert "viewed" not in (tmp_path / "pipeline.py").read_text()


def test_task_stores_output_and_variables_of_its_own_threads_only(tmp_path):
    os.mkfifo(tmp_path / "started")  # polling for a file would make its presence an input of the task
    # The poller and the subshell each write a byte to a pipe when they are done, and the task waits for both.
    # The pipe has fixed descriptor numbers, so that the task's cache key is the same after the restart.
    poller_source = """import os, threading
for end, number in zip(os.pipe(), (200, 201)):
    os.dup2(end, number)
descriptor = os.open('started', os.O_RDWR)
def poll():
    global polled
    os.read(descriptor, 1)
    polled = True
    print('poller')
    display('poller')
    os.write(201, b'x')
threading.Thread(target=poll, daemon=True).start()"""
    task_source = """%%task work cache=on
print('task', flush=True)
worker = threading.Thread(target=print, args=['worker'])
worker.start(); worker.join(); del worker
os.read(200, 1); os.read(200, 1);"""
    with Editor(tmp_path, "jupyterlab", [LOAD, poller_source, task_source], ProcessKernel) as editor:
        kernel = editor.kernel
        editor.run_cells(0, 1)
        kernel.client.control_channel.send(kernel.client.session.msg("create_subshell_request", {}))
        subshell_id = kernel.client.get_control_msg(timeout=60)["content"]["subshell_id"]

        def start_other_threads(text):
            if text.startswith("task"):
                (tmp_path / "started").write_text("x")
                content = {"code": "inspected = 1\nprint('subshell')\nos.write(201, b'x');", "silent": False}
                request = kernel.client.session.msg("execute_request", content)
                request["header"]["subshell_id"] = subshell_id
                kernel.client.shell_channel.send(request)

        output = kernel.execute(task_source, editor.cells[2].id, on_output=start_other_threads)
        assert not output.error_name
        assert editor.send_hidden_request("print(polled, inspected)").stdout == "True 1\n"
        editor.restart()
        output = editor.run_all()[-1]
        assert (output.stdout, output.displays) == ("task\nworker\n", [])
        assert editor.get_states() == {"work": "cached"}
        assert editor.send_hidden_request("print({'polled', 'inspected'} & {*dir()})").stdout == "set()\n"


@pytest.mark.parametrize("interactivity", ["last_expr", "all", "last", "none", "last_expr_or_assign"])
def test_task_displays_what_plain_cell_displays(tmp_path, interactivity):
    sources = [
        "%%task assign\n1\nx = 2",
        "%%task arithmetic\ny = x + 1",
        "%%task loop\n'first'\nfor index in range(2):\n    index",
        "%%task augment\ny += 1",
        "%%task quiet\nx\nz = y;",
        "%%task keyword\ndisplay(x, index=False)\ny",
    ]
    with Editor(tmp_path, "jupyterlab", [LOAD, *sources]) as editor:

        def run_with_setting(setting):
            editor.restart()
            editor.kernel.shell.ast_node_interactivity = setting
            return [(output.displays, output.error_name) for output in editor.run_all()]

        run_with_setting("last_expr")
        actual = [run_with_setting(interactivity) for _ in ("ran", "cached")]
        for cell, source in zip(editor.cells, ["pass", *strip_headers(sources)], strict=True):
            cell.source = source
        assert actual == [run_with_setting(interactivity)] * 2


def test_vscode_button_runs_saved_file_and_sends_outputs_to_cells(tmp_path):
    sources = [LOAD, "rate = 2", "%%task show\nprint(rate * 10)\ndisplay(rate, index=False)"]
    with Editor(tmp_path, "vscode", sources, ProcessKernel) as editor:
        editor.run_all()
        editor.cells[1].source = "rate = 3"
        editor.save()
        widget_id = editor.send_hidden_request(
            "from nbdag.widgets.lazy_connection import active_connections\n"
            "print(next(iter(active_connections.values())).build_graph_outputs()[0]['data']"
            "['application/vnd.jupyter.widget-view+json']['model_id'])"
        ).stdout.strip()
        handler_source = "__import__('nbdag').widgets.lazy_connection.serve_frontend_request()"
        request = {"widget_id": widget_id, "action": "run_all", "parameters": {}, "cells": None}
        assert not editor.kernel.execute(handler_source, silent=True, nbdag=request).error_name
        cell_id = editor.build_request(editor.cells[2])[1]["cellId"]
        late_output = editor.kernel.outputs_by_request[editor.kernel.request_ids_by_cell[cell_id]]
        assert (late_output.stdout, late_output.displays) == ("30\n", ["3"])
        assert "show · ran" in late_output.status_lines[-1]


def test_parallel_task_follows_interactivity(shell):
    shell.ipython.ast_node_interactivity = "all"
    assert shell.run_all("%%task both parallel\n1\n2")[0].displays == ["1", "2"]
