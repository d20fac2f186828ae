"""Files that subprocesses, pool workers and native code use, and edits by other programs."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from nbdag.observe.files import data_directories, dependencies
from nbdag.observe.files.write_attribution import ChildWriteDetector
from tests.support.waiting import wait_until

POOLS = {
    "joblib": "value = joblib.Parallel(n_jobs=2)(map(joblib.delayed(workers.{0}), paths))",
    "executor": "value = list(ProcessPoolExecutor(1).map(workers.{0}, paths))",
    "multiprocessing": "value = multiprocessing.Pool(1).map(workers.{0}, paths)",
}
WORKERS = """
from pathlib import Path

def read(path):
    return open(path[::-1]).read()

def exists(path):
    return Path(path[::-1]).with_suffix(".done").exists()

def append(path):
    with open(path[::-1], "a") as file:
        file.write("+")
"""


def test_pool_workers_are_observed(kernel, tmp_path_factory):
    path = tmp_path_factory.mktemp("outside") / "part.txt"
    path.write_text("a")
    Path("workers.py").write_text(WORKERS)
    imports = "import joblib, multiprocessing, workers\nfrom concurrent.futures import ProcessPoolExecutor"
    tasks = [f"%%task {name}_task\n{source.format('read')}" for name, source in POOLS.items()]
    kernel.run_all([f"{imports}\npaths = [{str(path)[::-1]!r}]", *tasks])
    kernel.run_all()
    assert set(kernel.get_states().values()) == {"cached"}, kernel.get_reason("executor_task")
    path.write_text("b")
    kernel.run_all()
    assert (set(kernel.get_states().values()), kernel.evaluate_literal("value")) == ({"ran"}, ["b"])
    for _ in range(2):
        kernel.execute(f"%%task extend\n{POOLS['joblib'].format('append')}", "extend")
    assert path.read_text() == "b++"
    for expected in (False, True):
        kernel.execute(f"%%task probe\n{POOLS['joblib'].format('exists')}", "probe_task")
        assert kernel.evaluate_literal("value") == [expected]
        path.with_suffix(".done").touch()


def test_opt_in_still_tracks_file_read_by_subprocess(shell):
    Path("tool.sh").write_text("cat data/*")
    Path("data").mkdir()
    Path("data/part").write_text("1")
    shell.run_all(
        ["import subprocess", "%%task t cache=on\nvalue = subprocess.check_output(['sh', 'tool.sh'])"]
    )
    shell.run_all()
    assert shell.get_states() == {"t": "cached"}
    Path("data/part").write_text("2")
    shell.run_all()
    assert shell.evaluate_literal("value") == b"2"


@pytest.mark.parametrize(
    ("write", "read"),
    [
        ("os.system(f'sh write.sh {count}')", "int(Path('parts/z').read_text())"),
        ("for index in range(count): Path(f'parts/new{index}').touch()", "len(os.listdir('parts')) - 120"),
        (
            "Path('parts/z').write_text(str(count))",
            "sum(int(p.read_text()) for p in sorted(Path('parts').iterdir()))",
        ),
        (
            "for index in range(120): Path(f'parts/{index}').write_text(str(count * (index == 119)))",
            "int(Path('parts/119').read_text())",
        ),
    ],
    ids=["subprocess", "listing", "many reads", "many writes"],
)
def test_write_creates_edge_to_reader(shell, write, read):
    Path("write.sh").write_text("echo $1 > parts/z")
    Path("parts").mkdir()
    for index in range(120):
        Path(f"parts/{index}").write_text("0")
    imports = "import os\nfrom pathlib import Path"
    shell.run_all(
        [
            imports,
            "count = 2",
            f"%%task export\n{write}",
            f"%%task load\nvalue = {read}",
            "%%task show\nshown = value",
        ]
    )
    shell.run_cell(shell.edit_cell("count = 2", "count = 3"))
    shell.run_cell("show")
    assert shell.evaluate_literal("shown") == 3


@pytest.mark.parametrize("header", ["%%task build\n", ""], ids=["task", "plain cell"])
@pytest.mark.parametrize(
    ("command", "expected"), [("wait.sh", 50), ("print.sh", 50), ("write.sh", 1), ("write_unnamed.sh", 1)]
)
def test_preceding_reader_stays_current_only_if_cell_wrote_file(shell, header, command, expected):
    Path("amount.txt").write_text("1")
    Path("wait.sh").write_text("touch started; until [ -e edited ]; do sleep 0.01; done")
    Path("print.sh").write_text(". ./wait.sh; head -c 16000000 /dev/zero | cat > /dev/null")
    Path("write.sh").write_text("echo 50 > amount.txt")
    Path("write_unnamed.sh").write_text("echo 50 > $(echo bnpvou/uyu | tr b-z/ a-y.)")
    # The edited file is padded, because the metadata pages that `touch` or a change of an access time makes
    # dirty count as bytes that the cell's subprocess wrote to disk. One page can be as large as 2 MB.
    editor = "until [ -e started ]; do sleep 0.01; done; printf %8000000s 50 > amount.txt; touch edited"
    with subprocess.Popen(editor, shell=True):
        shell.run_all(
            [
                "import os",
                "%%task load\namount = int(open('amount.txt').read())",
                f"{header}os.system('sh {command}')",
                "%%task report\ntotal = amount",
            ]
        )
        Path("started").touch()
    assert shell.evaluate_literal("total") == expected


@pytest.mark.skipif(sys.platform != "linux", reason="the counters are in /proc")
def test_writes_of_a_thread_that_ends_are_not_attributed_to_a_subprocess(shell):
    Path("edited.bin").write_bytes(bytes(4_000_000))
    if not os.major(os.stat("edited.bin").st_dev):
        pytest.skip("the file system has no block device")
    detector = ChildWriteDetector()
    with ThreadPoolExecutor(1) as executor:
        executor.submit(Path("other.bin").write_bytes, bytes(8_000_000)).result()
        thread_id = executor.submit(threading.get_native_id).result()
        detector.record_process_start()
    wait_until(lambda: not os.path.exists(f"/proc/self/task/{thread_id}"))
    assert not detector.may_have_written(["edited.bin"])
    os.system("cp other.bin copy.bin")
    assert detector.may_have_written(["edited.bin"])


@pytest.mark.skipif(sys.platform != "linux", reason="the counters are in /proc")
def test_counters_are_read_again_if_a_listed_thread_has_ended(shell, monkeypatch):
    Path("edited.bin").write_bytes(bytes(4_000_000))
    detector = ChildWriteDetector()
    detector.record_process_start()
    list_directory, ended_threads = os.listdir, iter([["0"]])
    with monkeypatch.context() as patch:
        patch.setattr(os, "listdir", lambda path: [*list_directory(path), *next(ended_threads, [])])
        assert not detector.may_have_written(["edited.bin"])


def test_file_that_a_subprocess_opens_after_many_others_is_tracked(shell):
    Path("a.txt").touch()
    Path("last.txt").write_text("1")
    Path("read.sh").write_text(
        "for round in $(seq 10); do cat $(yes a.txt | head -1000); sleep 0.05; done; cat l*"
    )
    shell.run_all(["import subprocess", "%%task t cache=on\nout = subprocess.getoutput('sh read.sh')"])
    Path("last.txt").write_text("2")
    shell.run_all()
    assert shell.evaluate_literal("out") == "2"


def test_opens_by_another_program_do_not_prevent_reuse_after_a_subprocess(shell):
    Path("a" * 200).touch()
    opens = "cat $(yes a* | head -7000); sleep 0.2"
    with subprocess.Popen(f"until [ -e started ]; do sleep 0.01; done; {opens}; touch done", shell=True):
        outputs = shell.run_all("""
            import numpy, os, time
            %%task command
            os.system("true")
            %%task wait
            numpy.ones(1), open("started", "w").close()
            while not os.path.exists("done"): time.sleep(0.01)
            """)
    assert outputs[-1].status_lines[-1].endswith("first run")


@pytest.mark.skipif(sys.platform != "linux", reason="the file is seen through inotify")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_does_not_wait_for_the_lock_of_the_watch(shell):
    """The thread `holder` stands for the drain thread, which may hold the lock when the task forks."""
    Path("a.txt").touch()
    shell.run_all("""
        import os, signal, threading
        from nbdag.observe.files.project_watch import get_project_watch
        def open_files():
            for _ in range(2000): open("a.txt").close()
        def fork_while_locked():
            lock = get_project_watch(os.getpid())._lock
            is_locked, is_forked = threading.Event(), threading.Event()
            def hold_lock():
                with lock: is_locked.set(), is_forked.wait()
            os.system("true")
            holder = threading.Thread(target=hold_lock)
            holder.start(), is_locked.wait()
            if not (process_id := os.fork()):
                signal.signal(signal.SIGALRM, signal.SIG_DFL), signal.alarm(10)
                open_files(), os._exit(0)
            is_forked.set(), holder.join()
            return os.waitpid(process_id, 0)[1]
        %%task fork
        status = fork_while_locked()
        """)
    assert shell.evaluate_literal("status") == 0


NATIVE_LIBRARY = """
import ctypes, os
def fetch(name):
    libc, buffer = ctypes.CDLL(None), ctypes.create_string_buffer(8)
    descriptor = libc.open(f"{os.environ['NATIVE_ROOT']}/{name}/value".encode(), 0)
    libc.read(descriptor, buffer, 8), libc.close(descriptor)
    return int(buffer.value)
def fetch_below(_directory, name):
    return fetch(name)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the file is seen through inotify")
@pytest.mark.parametrize(
    ("setup_source", "expression"),
    [
        ("print('../data')", "native_reader.fetch('model')"),
        ("root = Path.cwd().parent / 'data'", "native_reader.fetch('model')"),
        ("", "native_reader.fetch_below(Path('..') / 'data', 'model')"),
    ],
)
def test_native_read_in_named_outside_directory_is_tracked(shell, monkeypatch, setup_source, expression):
    for directory in ("site-packages", "notebooks", "data/model"):
        Path(directory).mkdir(parents=True)
    Path("site-packages/native_reader.py").write_text(NATIVE_LIBRARY)
    monkeypatch.syspath_prepend(os.path.abspath("site-packages"))
    monkeypatch.setenv("NATIVE_ROOT", "../data")
    monkeypatch.setattr(data_directories, "_plain_cell_literals", {})
    monkeypatch.delitem(sys.modules, "native_reader", raising=False)
    monkeypatch.chdir("notebooks")
    shell.write_cells(
        [f"import native_reader\nfrom pathlib import Path\n{setup_source}", f"%%task t\nout = {expression}"]
    )
    for value, state in [(1, "ran"), (1, "cached"), (20, "ran")]:
        Path("../data/model/value").write_text(str(value))
        shell.restart()
        assert not shell.run_all()[-1].traceback
        assert (shell.evaluate_literal("out"), shell.get_states()["t"]) == (value, state)


def test_write_into_parent_data_directory_does_not_depend_on_its_other_files(shell, monkeypatch):
    Path("notebooks").mkdir(), Path("data").mkdir()
    monkeypatch.chdir("notebooks")
    setup = "import numpy as np\nfrom pathlib import Path\nroot = Path('../data')"
    shell.run_all([setup, "%%task t\nnp.save(root / 'a.npy', np.ones(2))"])
    Path("../data/other.txt").write_text("1")
    shell.restart()
    shell.run_all()
    assert shell.get_states() == {"t": "cached"}


def test_file_time_that_a_library_reads_is_an_input(shell):
    Path("data.txt").write_text("a")
    shell.run_all(["import zipfile", "%%task t\nyear = zipfile.ZipInfo.from_file('data.txt').date_time[0]"])
    os.utime("data.txt", (1e9, 1e9))
    shell.run_all()
    assert shell.evaluate_literal("year") == 2001


def test_idle_cell_does_not_stat_many_inputs(shell, monkeypatch):
    Path("parts").mkdir()
    for index in range(200):
        Path(f"parts/{index}").write_text("0")
    load = "%%task load\ntotal = sum(int(path.read_text()) for path in Path('parts').iterdir())"
    shell.run_all(["from pathlib import Path", load, "%%task report\nshown = total"])
    polled_paths = []
    get_signature = dependencies.get_stat_signature
    monkeypatch.setattr(
        dependencies, "get_stat_signature", lambda path: polled_paths.append(path) or get_signature(path)
    )
    shell.execute("1 + 1", "idle")
    assert polled_paths == []
    Path("parts/150").write_text("7")
    shell.run_cell("report")
    assert shell.evaluate_literal("shown") == 7


@pytest.mark.skipif(sys.platform != "linux", reason="the sibling is seen through inotify")
def test_sibling_of_file_outside_working_directory_is_tracked(shell, tmp_path_factory):
    import h5py

    directory = tmp_path_factory.mktemp("outside")
    with h5py.File(directory / "main.h5", "w") as file:
        file["link"] = h5py.ExternalLink("part.h5", "x")
    shell.write_cells(
        [
            "import h5py",
            f"%%task t\nwith h5py.File('{directory}/main.h5') as file: out = int(file['link'][()])",
        ]
    )
    for value in (1, 2):
        with h5py.File(directory / "part.h5", "w") as file:
            file["x"] = value
        shell.restart()
        shell.run_all()
        assert shell.evaluate_literal("out") == value
