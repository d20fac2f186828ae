"""Clones share results through a remote. Any failure of the remote is a cache miss with one note."""

import os
import pickle
import shutil
import socket
import subprocess
import sys
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from nbdag.engine import publication, remote_cache
from nbdag.store import directories
from nbdag.store.remote import manifest, reader, signing
from tests.support.command_line import NBDAG_EXECUTABLE, find_files_containing, run_nbdag, write_notebook
from tests.support.kernel import KernelDriver
from tests.support.notebook_driver import split_cells
from tests.support.remote_cache import BUCKET_NAME, build_s3_environment, run_s3_server

PRIVATE_KEY = signing.generate_private_key()
PUBLIC_KEY = signing.SigningKey(PRIVATE_KEY, "").public_key
LARGE_VALUE = "%%task build\nimport numpy as np\nvalues = np.arange(100_000)\nx = int(values.sum())"
LARGE_SUM = sum(range(100_000))
TRAINING = """
import os, random, joblib, pandas as pd, project_helpers
from sklearn.linear_model import LinearRegression
---
%%task load
frame = pd.read_csv("data.csv") * project_helpers.get_value()
---
%%task train
model = LinearRegression().fit(frame, frame.n + random.random())
os.makedirs("models", exist_ok=True)
joblib.dump(model, "models/model.joblib")
print(model.intercept_)
"""


class Team:
    """Runs notebooks in this process as different users.

    The user `ci` signs results, and the other users trust its key.
    """

    def __init__(self, shell, directory, monkeypatch):
        self.shell, self.directory, self.monkeypatch = shell, directory, monkeypatch
        self.remote = directory / "remote"
        self.remote.mkdir()

    def switch_user(self, user, **variables):
        project = self.directory / user / "project"
        if not project.exists():
            (project / ".git").mkdir(parents=True)
            (project / "data.csv").write_text("n\n1\n2\n")
            (project / "project_helpers.py").write_text("def get_value():\n    return 1\n")
        self.monkeypatch.chdir(project)
        environment = {
            "NBDAG_HOME": str(self.directory / user / "home"),
            "NBDAG_REMOTE": str(self.remote),
            "NBDAG_REMOTE_TIMEOUT": "60",
            "NBDAG_SIGNING_KEY": PRIVATE_KEY if user == "ci" else "",
            "NBDAG_TRUSTED_KEYS": PUBLIC_KEY,
        }
        for name, value in (environment | variables).items():
            self.monkeypatch.setenv(name, value)
        startup_environment = dict(os.environ)
        self.monkeypatch.setattr(psutil.Process, "environ", lambda _: startup_environment)
        directories.read_startup_environment.cache_clear()

    def run_notebook(self, text):
        """Return the status lines as one string."""
        sys.modules.pop("project_helpers", None)
        sys.path_importer_cache.clear()
        self.shell.cells = ()
        self.shell.restart()
        outputs = self.shell.run_all(text)
        assert not any(output.error_name for output in outputs), [output.traceback for output in outputs]
        return "\n".join(line for output in outputs for line in output.status_lines)

    def run_command(self, line):
        return self.shell.execute(f"%dag {line}")

    def publish_notebook(self, text, **variables):
        self.switch_user("ci", **variables)
        self.run_notebook(text)
        output = self.run_command("push")
        assert not output.error_name, output.traceback
        return repr(vars(output))

    def list_files(self, directory):
        return sorted((self.remote / directory).glob("*"))


@pytest.fixture
def team(shell, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend("")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(remote_cache, "DOWNLOAD_MARGIN_SECONDS", 60)
    yield Team(shell, tmp_path, monkeypatch)
    sys.modules.pop("project_helpers", None)
    directories.read_startup_environment.cache_clear()


@pytest.fixture(scope="module")
def s3_server(tmp_path_factory):
    log_path = tmp_path_factory.mktemp("s3") / "requests.log"
    with run_s3_server(log_path) as environment:
        yield environment, log_path


@pytest.mark.xdist_group("s3")
def test_clone_in_kernel_restores_training_that_ci_pushed(team, s3_server):
    variables = s3_server[0] | {"NBDAG_REMOTE": f"s3://{BUCKET_NAME}/story"}
    team.switch_user("ci", **variables)
    write_notebook(TRAINING, "notebook.ipynb")
    pushed = run_nbdag("run", "notebook.ipynb", "--push")
    assert "Pushing 2 results" in pushed.stderr
    model_bytes = Path("models/model.joblib").read_bytes()
    shutil.rmtree(team.directory / "ci")

    team.switch_user("colleague", **s3_server[0], NBDAG_REMOTE="", NBDAG_TRUSTED_KEYS="")
    run_nbdag("remote", "set", variables["NBDAG_REMOTE"])
    run_nbdag("remote", "trust", PUBLIC_KEY)
    with KernelDriver(Path.cwd()) as kernel:
        _, load, train = kernel.run_all(TRAINING)
    assert "restored from remote" in load.status_lines[0]
    assert "restored from remote" in train.status_lines[0]
    # The output depends on an unseeded random number, so equal output proves that `train` did not run again.
    assert train.stdout == pushed.stdout
    assert Path("models/model.joblib").read_bytes() == model_bytes


@pytest.mark.xdist_group("s3")
def test_request_count_does_not_grow_with_tasks(team, s3_server):
    environment, log_path = s3_server
    request_counts = []
    for task_count in 2, 200:
        variables = environment | {"NBDAG_REMOTE": f"s3://{BUCKET_NAME}/{task_count}"}
        text = "\n---\n".join(f"%%task t{index}\nx{index} = {task_count}" for index in range(task_count))
        team.publish_notebook(text, **variables)
        team.switch_user(f"reader{task_count}", **variables)
        initial_count = log_path.read_text().count("HTTP/1.1")
        assert team.run_notebook(text).count("restored from remote") == task_count
        request_counts.append(log_path.read_text().count("HTTP/1.1") - initial_count)
    assert request_counts == [2, 2]  # One request lists the index, and one fetches the manifest.


@pytest.mark.parametrize(
    ("source", "path", "content"),
    [
        ("x = int(open('data.csv').read()[2])", "data.csv", "n\n2\n2\n"),
        (
            "import project_helpers\nx = project_helpers.get_value()",
            "project_helpers.py",
            "get_value = lambda: 2",
        ),
    ],
)
def test_clone_hits_unless_content_differs(team, source, path, content):
    text = f"%%task load\n{source}"
    team.publish_notebook(text)
    team.switch_user("same")
    assert "restored from remote" in team.run_notebook(text)
    team.switch_user("edited")
    Path(path).write_text(content)
    assert "remote" not in team.run_notebook(text)
    assert team.shell.evaluate_literal("x") == 2


def test_map_items_are_shared_and_pushed_once(team):
    text = "numbers = [1, 2]\n---\n%%task squares map=n:numbers\nn * n"
    assert "Pushed 2 results" in team.publish_notebook(text)
    assert "Nothing to push" in team.publish_notebook(text)
    team.switch_user("colleague")
    assert "restored from remote" in team.run_notebook(text)
    assert team.shell.evaluate_literal("squares") == [1, 4]


@pytest.mark.parametrize(
    "source",
    [
        "import os\nx = os.environ['API_TOKEN']",
        "import os\nx = len(os.environ['API_TOKEN'])",
        "x = open('../../outside.txt').read()",
        "x = open({outside!r}).read()",
        "open('../../written.txt', 'w').close()",
        "import os\nx = os.getcwd()",
        "import os\nx = os.path.getmtime('data.csv')",
    ],
)
def test_secrets_and_outside_paths_are_not_published(team, source):
    (outside := team.directory / "outside.txt").write_text("text")
    text = "%%task private\n" + source.format(outside=str(outside))
    assert "Not pushing private" in team.publish_notebook(text, API_TOKEN="tk81hd02kq9zz7")
    assert not list(team.remote.iterdir())


def flip_last_byte(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


def forge_manifest(team):
    """Change the body, and rename the manifest to match its new digest."""
    [path], [index_path] = team.list_files("manifests"), team.list_files("index")
    content = path.read_bytes() + b" "
    path.with_name(manifest_id := manifest.compute_manifest_id(content)).write_bytes(content)
    index_path.rename(index_path.with_suffix(f".{manifest_id}"))


FAULTS_BY_MESSAGE = {
    "files is damaged": lambda team: flip_last_byte(team.list_files("chunks")[0]),
    "files is missing": lambda team: team.list_files("chunks")[0].unlink(),
    "its files is missing": lambda team: team.list_files("manifests")[0].unlink(),
    "manifest is damaged": lambda team: team.list_files("manifests")[0].write_bytes(b"ed2"),
    "signature is invalid": forge_manifest,
    "does not exist": lambda team: shutil.rmtree(team.remote),
    "untrusted key": lambda team: team.switch_user("colleague", NBDAG_TRUSTED_KEYS=""),
    "must be": lambda team: team.switch_user("colleague", NBDAG_TRUSTED_KEYS="typo"),
}


@pytest.mark.parametrize("message", FAULTS_BY_MESSAGE)
def test_faulty_remote_gives_correct_value_and_one_note(team, message):
    text = f"{LARGE_VALUE}\n---\n%%task same_cause\ny = values[:50_000]"
    team.publish_notebook(LARGE_VALUE)
    team.switch_user("colleague")
    FAULTS_BY_MESSAGE[message](team)
    lines = team.run_notebook(text)
    assert (lines.count("remote not used"), lines.count(message), lines.count("restored")) == (1, 1, 0)
    assert team.shell.evaluate_literal("x") == LARGE_SUM


@pytest.mark.parametrize("message", ["signature is invalid", "untrusted key"])
def test_unverified_record_is_not_unpickled(team, monkeypatch, message):
    team.publish_notebook("%%task draw\nx = 1")
    team.switch_user("colleague")
    FAULTS_BY_MESSAGE[message](team)
    unpickled = []
    monkeypatch.setattr(pickle, "loads", unpickled.append)
    assert message in team.run_notebook("%%task draw\nx = 1")
    assert not unpickled


def test_manifest_under_another_key_is_refused(team):
    team.publish_notebook("%%task value\nx = 1")
    [first] = team.list_files("index")
    team.publish_notebook("%%task value\nx = 2")
    [second] = set(team.list_files("index")) - {first}
    second.rename(second.with_suffix(first.suffix))
    team.switch_user("colleague")
    assert "signed for another result" in team.run_notebook("%%task value\nx = 2")
    assert team.shell.evaluate_literal("x") == 2


@pytest.mark.parametrize("path", ["../escaped", ".git/hook"])
def test_signed_path_that_leaves_project_is_refused(team, monkeypatch, path):
    def redirect_file(observation, _project_directory):
        fields = "written_files", "stored_files"
        return observation | {name: {path: next(iter(observation[name].values()))} for name in fields}

    monkeypatch.setattr(publication, "make_observation_portable", redirect_file)
    text = "%%task save\nopen('file', 'w').close()"
    team.publish_notebook(text)
    team.switch_user("colleague")
    assert "outside the project" in team.run_notebook(text)
    assert not Path(path).exists()


def test_unresponsive_remote_times_out_once(team):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        variables = build_s3_environment(listener.getsockname()[1])
        team.switch_user("colleague", **variables, NBDAG_REMOTE="s3://bucket", NBDAG_REMOTE_TIMEOUT="0.2")
        lines = team.run_notebook("\n---\n".join(f"%%task t{index}\nx = {index}" for index in range(50)))
    assert lines.count("remote") == lines.count("did not respond") == 1


def test_task_runs_if_download_is_slower(team, monkeypatch):
    # With few chunks, all could arrive before the first progress report.
    monkeypatch.setattr(manifest, "CHUNK_BYTES", 1 << 15)
    team.publish_notebook("%%task build\nimport numpy as np\nvalues = np.arange(3_000_000)")
    team.switch_user("colleague")
    monkeypatch.setattr(remote_cache, "DOWNLOAD_MARGIN_SECONDS", -60)
    monkeypatch.setattr(reader, "MIN_RATE_SAMPLE_SECONDS", 0)
    monkeypatch.setattr(manifest, "MAX_BYTES_IN_FLIGHT", 1)
    lines = team.run_notebook("%%task build\nimport numpy as np\nvalues = np.arange(3_000_000)")
    assert "quicker to run than to download" in lines
    assert not list((team.directory / "colleague").rglob("*.tmp"))


def test_quick_tasks_stop_downloading_from_remote_with_high_latency(team, monkeypatch):
    text = "\n".join(
        f"%%task t{index}\nopen('f{index}', 'wb', buffering=0).write(b'{index}')" for index in range(4)
    )
    team.publish_notebook(text)
    team.switch_user("colleague")
    monkeypatch.setattr(remote_cache, "time", SimpleNamespace(monotonic=count(step=40).__next__))
    lines = team.run_notebook(text)
    assert (lines.count("restored from remote"), lines.count("quicker to run")) == (2, 1)


def test_unwritable_remote_fails_push_with_one_line(team):
    # A file blocks the directory's path, because permissions would not stop the root user.
    (team.remote / "manifests").write_text("")
    assert team.publish_notebook("%%task value\nx = 1").count("Push failed") >= 1
    assert not team.list_files("index")


@pytest.mark.parametrize("variable", ["NBDAG_REMOTE", "NBDAG_TRUSTED_KEYS"])
@pytest.mark.parametrize("origin", ["cell", "editor"])
def test_project_cannot_set_remote_or_grant_trust(team, monkeypatch, variable, origin):
    team.publish_notebook("%%task value\nx = 1")
    value = os.environ[variable]
    if origin == "cell":
        team.switch_user("colleague", **{variable: ""})
        monkeypatch.setenv(variable, value)
        assert directories.get_child_environment()[variable] == ""
    else:  # VS Code loads the file into the kernel's start-up environment
        team.switch_user("colleague")
        Path(".env").write_text(f"export {variable}={value}\n")
    assert "restored" not in team.run_notebook("%%task value\nx = 1")


def test_eight_writers_leave_a_valid_remote(team):
    text = "%%task build\nopen('file', 'wb', buffering=0).write(bytes(9_000_000))"
    team.switch_user("ci")
    Path("nb.py").write_text("".join(f"# %%\n# task: {cell[7:]}\n" for cell in split_cells(text)))
    command = [NBDAG_EXECUTABLE, "run", "nb.py", "--push"]
    writers = [
        subprocess.Popen(command, env=os.environ | {"NBDAG_HOME": str(team.directory / f"home{index}")})
        for index in range(8)
    ]
    assert [writer.wait() for writer in writers] == [0] * 8
    team.switch_user("colleague")
    assert "restored from remote" in run_nbdag("run", team.directory / "ci/project/nb.py").stderr
    assert not find_files_containing(PRIVATE_KEY, team.remote)


def test_gc_removes_old_results_and_keeps_shared_chunks(team):
    team.publish_notebook(LARGE_VALUE)
    team.publish_notebook("%%task other\nimport numpy as np\nvalues = np.arange(200_000)")
    (team.remote / "chunks/notes.txt").write_text("")
    for path in team.remote.glob("*/*"):
        os.utime(path, (0, 0))
    text = f"{LARGE_VALUE} + 1"
    team.publish_notebook(text)
    assert "Removed 2 results" in repr(vars(team.run_command("cache gc --remote --older-than 30d")))
    assert [len(team.list_files(name)) for name in ("index", "manifests", "chunks")] == [1, 1, 2]
    team.switch_user("colleague")
    assert "restored from remote" in team.run_notebook(text)


def test_unset_and_distrust_take_effect(team):
    team.publish_notebook("%%task value\nx = 1")
    for user, command, expected in [
        ("first", "status", "restored from remote"),
        ("second", f"distrust {PUBLIC_KEY}", "untrusted key"),
        ("third", "unset", "first run"),
    ]:
        team.switch_user(user, NBDAG_REMOTE="", NBDAG_TRUSTED_KEYS="")
        for line in f"set {team.remote}", f"trust {PUBLIC_KEY}", command:
            assert not team.run_command(f"remote {line}").error_name
        assert expected in team.run_notebook("%%task value\nx = 1")
