"""Tests against real `dask scheduler` and `dask worker` processes on loopback, in separate directories."""

import json
import os
import signal
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from distributed import Client, LocalCluster

import nbdag
from nbdag.runners.dask import get_dask_runner
from tests.support.waiting import has_process_exited, wait_for_exit, wait_for_pids, wait_until

pytestmark = pytest.mark.xdist_group("dask")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    def start_dask_process(*arguments):
        directory = tmp_path_factory.mktemp("dask")
        environment = os.environ | {"NBDAG_HOME": str(directory), "TMPDIR": str(directory), "ON_DASK": "yes"}
        command = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1", "--no-dashboard"]
        command += ["--dashboard-address", "127.0.0.1:0", "--scheduler-file", str(scheduler_file)]
        processes.append(subprocess.Popen(command, cwd=directory, env=environment, stderr=subprocess.DEVNULL))

    scheduler_file, processes = tmp_path_factory.mktemp("dask") / "scheduler.json", []
    try:
        start_dask_process("scheduler", "--port", "0")
        for _ in range(2):
            start_dask_process("worker", "--nthreads", "1", "--no-nanny")
        scheduler_info = json.loads(
            wait_until(
                lambda: (
                    scheduler_file.exists()
                    and scheduler_file.read_text().endswith("}")
                    and scheduler_file.read_text()
                )
            )
        )
        with Client(scheduler_info["address"], set_as_default=False) as connected_client:
            connected_client.wait_for_workers(2, timeout=120)
            yield connected_client
            # An open client would try to reconnect, and would draw from the global `random` generator that
            # later tests have seeded.
            get_dask_runner(connected_client.scheduler.address).client.close()
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_functions_run_on_cluster_and_are_cached_locally(client, capsys, monkeypatch):
    uploads = []
    monkeypatch.setattr(client, "scatter", lambda data, **_: uploads.append(data))
    dag = nbdag.Dag()

    @dag.task
    def big():
        print("made")
        return np.arange(1_000_000)

    @dag.task(final=True)
    def total(big):
        return int(big.sum())

    assert dag.run(on=client) == 499_999_500_000
    assert (capsys.readouterr().out, uploads) == ("made\n", [])  # `big` was not uploaded again.
    assert all("on Dask" in dag.why(task).status.notes for task in dag)
    assert (dag.run(), dag["total"].state) == (499_999_500_000, "cached")


def test_cells_run_on_cluster_with_classes_and_map_items(client, shell):
    shell.write_cells("""
        import numpy as np
        class Box:
            def __init__(self, size): self.size = size
        ones, ns = np.ones(100_000), [1, 2, 3]
        %%task boxes map=n:ns
        Box(n * int(ones.sum()))
        %%task sizes
        [box.size for box in boxes if isinstance(box, Box)]
    """)
    shell.run_cell(0)
    output = shell.execute(f"%dag run --on {client.scheduler.address}")
    assert shell.evaluate_literal("sizes") == [100_000, 200_000, 300_000]
    assert "on Dask" in output.status_lines[-1]


def test_closed_client_reconnects(client):
    get_dask_runner(client.scheduler.address).client.close()
    dag = nbdag.Dag()
    dag.task(name="one")(lambda: 1)
    assert dag.run("one", on=client.scheduler.address) == 1
    assert "on Dask" in dag.why("one").status.notes


def test_task_reading_local_environment_runs_locally(client, monkeypatch):
    monkeypatch.setenv("ONLY_HERE", "secret")
    dag = nbdag.Dag()
    dag.task(name="read")(lambda: os.environ.get("ONLY_HERE"))
    assert dag.run("read", on=client) == "secret"
    assert "not in a worker: `$ONLY_HERE` changed" in dag.why("read").status.notes


def block_on_first_run(path):
    """On the first call, write the process ids to `path` and block. Later calls return at once."""
    is_first_run = (
        subprocess.run(["mkdir", f"{path}.taken"], capture_output=True, check=False).returncode == 0
    )
    if is_first_run:
        subprocess.run(
            ["sh", "-c", f"echo $$ {os.getpid()} {os.getppid()} > {path}; exec sleep 600"], check=False
        )
    return "done"


def run_blocking_task(client, tmp_path, monkeypatch, on_started):
    # Otherwise the call to `subprocess.run` would keep the task on this machine.
    monkeypatch.setattr("nbdag.analysis.name_patterns.OPAQUE_IO", SimpleNamespace(matches=lambda name: False))
    dag = nbdag.Dag(params={"path": str(tmp_path / "pids")})
    dag.task(block_on_first_run)
    threading.Thread(target=lambda: on_started(wait_for_pids(tmp_path / "pids"))).start()
    return dag.run("block_on_first_run", on=client)


def test_interrupt_kills_task_on_cluster(client, tmp_path, monkeypatch):
    with pytest.raises(KeyboardInterrupt):
        run_blocking_task(client, tmp_path, monkeypatch, lambda _: os.kill(os.getpid(), signal.SIGINT))
    child, process, worker = wait_for_pids(tmp_path / "pids")
    wait_for_exit([child, process])
    assert not has_process_exited(worker)


def test_task_is_retried_after_worker_loss(client, tmp_path, monkeypatch):
    assert (
        run_blocking_task(client, tmp_path, monkeypatch, lambda pids: os.kill(pids[2], signal.SIGKILL))
        == "done"
    )
    wait_for_exit(wait_for_pids(tmp_path / "pids"))


def test_invalid_address_raises_clear_error():
    dag = nbdag.Dag()
    dag.task(name="one")(lambda: 1)
    with pytest.raises(nbdag.NbdagError, match="no Dask scheduler answers at 'nonsense://x'"):
        dag.run(on="nonsense://x")


def test_large_input_starts_worker_of_adaptive_cluster(tmp_path):
    options = {"n_workers": 0, "processes": False, "dashboard_address": None, "local_directory": tmp_path}
    with (
        LocalCluster(**options) as cluster,
        Client(cluster, timeout=3, set_as_default=False) as adaptive_client,
    ):
        cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=600)
        dag = nbdag.Dag()

        @dag.task(plain=True)
        def values():
            return np.arange(1_000_000)

        @dag.task
        def total(values):
            return int(values.sum())

        assert dag.run("total", on=adaptive_client) == 499_999_500_000
        assert "on Dask" in dag.why("total").status.notes
