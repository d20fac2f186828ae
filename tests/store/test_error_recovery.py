"""After a store failure, a notebook still computes the right values and reports the reason."""

import os
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

import nbdag
from nbdag.store import maintenance
from nbdag.store.store import open_store
from tests.support.filesystem_faults import limit_file_size, make_read_only
from tests.support.kernel import KernelDriver

NOTEBOOK = """
    import numpy as np
    %%task make
    numbers = np.arange(300_000)
    print("made" * 20_000)
    %%task use
    total = int(numbers.sum())
"""
EXPECTED_TOTAL = sum(range(300_000))


def list_blob_paths(home_directory):
    return sorted(home_directory.glob("cache/blobs/" + "?" * 32), key=lambda path: path.stat().st_size)


def flip_bit(path):
    """Flip one bit of `path`, preserving its size and modification time."""
    path.chmod(0o600)
    before = path.stat()
    time.sleep(0.02)  # The sleep exceeds one tick of the file system's clock.
    with path.open("r+b") as file:
        file.seek(5000)
        byte = file.read(1)[0]
        file.seek(5000)
        file.write(bytes([byte ^ 1]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def truncate(path):
    content = path.read_bytes()
    path.unlink()
    path.write_bytes(content[:-8])


CORRUPTIONS = [(flip_bit, "damaged"), (truncate, "damaged"), (os.unlink, "missing")]


def run_and_check_values(shell):
    output = shell.run_all(NOTEBOOK)
    assert [cell.error_name for cell in output] == [""] * 3
    assert (output[1].stdout, shell.evaluate_literal("total")) == ("made" * 20_000 + "\n", EXPECTED_TOTAL)
    return " ".join(output[1].status_lines)


@pytest.mark.parametrize("blob_index", [0, -1], ids=["prints", "array"])
@pytest.mark.parametrize(("corrupt", "reason"), CORRUPTIONS)
def test_corrupt_blob_reruns_task_and_is_rewritten(shell, nbdag_home, corrupt, reason, blob_index):
    run_and_check_values(shell)
    shell.restart()
    corrupt(list_blob_paths(nbdag_home)[blob_index])
    assert f"a stored file is {reason}" in run_and_check_values(shell)
    assert shell.get_states() == {"make": "ran", "use": "cached"}
    shell.restart()
    run_and_check_values(shell)
    assert shell.get_states() == {"make": "cached", "use": "cached"}


@pytest.mark.parametrize("target", ["numbers", "total"])
@pytest.mark.parametrize(("corrupt", "reason"), CORRUPTIONS)
def test_corrupt_blob_found_by_lazy_load_reruns_task(nbdag_home, corrupt, reason, target):
    def build_dag():
        dag = nbdag.Dag()
        dag.task(name="numbers")(lambda: np.arange(300_000))
        dag.task(name="total")(lambda numbers, plus=0: numbers.sum() + plus)
        return dag

    build_dag().run()
    corrupt(list_blob_paths(nbdag_home)[-1])
    dag = build_dag()
    assert dag.run(target, params={"plus": 1}).sum() == EXPECTED_TOTAL + (target == "total")
    assert (dag["numbers"].state, dag["numbers"].reason) == ("ran", f"a stored file is {reason}")


@pytest.mark.parametrize("content", [b"", b"not a database" * 999])
def test_corrupt_index_is_recreated(shell, nbdag_home, content):
    run_and_check_values(shell)
    shell.restart()
    (nbdag_home / "cache/index.sqlite").write_bytes(content)
    run_and_check_values(shell)
    shell.restart()
    run_and_check_values(shell)
    assert shell.get_states() == {"make": "cached", "use": "cached"}


def test_restored_values_survive_cache_deletion(shell, nbdag_home):
    run_and_check_values(shell)
    shell.restart()
    run_and_check_values(shell)
    shutil.rmtree(nbdag_home / "cache")
    assert shell.evaluate_literal("int(numbers.sum())") == EXPECTED_TOTAL
    run_and_check_values(shell)


@pytest.mark.parametrize("limit_bytes", [0, 100_000])
def test_full_disk_is_reported_and_recoverable(shell, nbdag_home, limit_bytes):
    with limit_file_size(limit_bytes):
        assert "the disk is full" in run_and_check_values(shell)
    assert list(nbdag_home.rglob("*.tmp")) == []
    shell.restart()
    run_and_check_values(shell)
    assert shell.get_states()["make"] == "ran"


def test_read_only_store_restores_and_reports_failed_write(shell, nbdag_home):
    run_and_check_values(shell)
    shell.restart()
    with make_read_only(nbdag_home):
        run_and_check_values(shell)
        assert shell.get_states() == {"make": "cached", "use": "cached"}
        output = shell.run_cell(shell.edit_cell("300_000", "400_000"))
        assert not output.error_name and "cannot be written to" in output.status_lines[-1]
        assert shell.evaluate_literal("len(numbers)") == 400_000


def test_uncreatable_home_directory_is_reported(shell, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("NBDAG_HOME", str(tmp_path / "file/home"))
    shell.restart()
    assert "the store cannot be used" in run_and_check_values(shell)


def test_newer_store_is_reported_and_not_modified(shell, nbdag_home):
    run_and_check_values(shell)
    open_store().flush()  # A delayed commit would reopen the index before the version changes.
    open_store().index.close()
    with closing(sqlite3.connect(nbdag_home / "cache/index.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 3")
    before = {path: path.read_bytes() for path in nbdag_home.glob("cache/**/*.*")}
    shell.restart()
    assert "upgrade nbdag" in run_and_check_values(shell)
    assert {path: path.read_bytes() for path in nbdag_home.glob("cache/**/*.*")} == before


def test_concurrent_kernels_survive_cache_clear(kernel, tmp_path):
    def run_notebooks(driver):
        for size in range(300_000, 300_006):
            output = driver.run_all(NOTEBOOK.replace("300_000", str(size)))
            assert (output[-1].error_name, driver.evaluate_literal("total")) == ("", sum(range(size)))

    with KernelDriver(tmp_path) as second_kernel, ThreadPoolExecutor(2) as pool:
        kernel.save = second_kernel.save = lambda: None
        futures = [pool.submit(run_notebooks, driver) for driver in (kernel, second_kernel)]
        while not all(future.done() for future in futures):
            maintenance.clear_cache()
            time.sleep(0.05)
        assert [future.result() for future in futures] == [None, None]


def test_plain_cell_values_are_never_stored(shell, nbdag_home):
    output = shell.run_all("""
        import numpy as np, pandas as pd, types
        word = "open " + "sesame"
        login = {"user": "ada", "key": word}
        words, box = [word, (word,)], types.SimpleNamespace(key=word)
        many = np.frombuffer(word.encode() * 20_000, "u1").copy()
        frame = pd.DataFrame({"key": [word] * 3, "n": 1})
        def sign(text, key=word):
            return len(text + key)
        %%task read
        sizes = len(word), len(login), int(many.sum()), len(frame), sign("a")
        %%task hold
        same, inside, part, signer = login, [login, many], many[11:], sign
        %%task change
        login["tries"] = 1
        words.append("more")
        box.tries = 1
    """)
    assert not output[-1].error_name
    open_store().flush()
    assert [
        path for path in nbdag_home.rglob("*") if path.is_file() and b"open sesame" in path.read_bytes()
    ] == []
    assert all(path.stat().st_mode & 0o077 == 0 for path in (nbdag_home, *nbdag_home.rglob("*")))


def test_size_limit_keeps_newest_and_pinned_results(shell, nbdag_home, monkeypatch):
    monkeypatch.setenv("NBDAG_CACHE_SIZE", "3MB")
    shell.run_all(
        "import numpy as np\n%%task kept\na = np.ones(200_000)\n%%task edited\nb = np.full(200_000, 0)"
    )
    shell.execute("%dag pin kept")
    shell.edit_cell("np.ones", "np.zeros")
    for version in range(1, 6):
        shell.run_cell(shell.edit_cell(f", {version - 1})", f", {version})"))
    assert sum(path.stat().st_size for path in list_blob_paths(nbdag_home)) == 2 * 1_600_000
    shell.restart()
    shell.run_all()
    assert shell.get_states() == {"kept": "cached", "edited": "cached"}
    assert shell.evaluate_literal("int(a[0]), int(b[0])") == (1, 5)
