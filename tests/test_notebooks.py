"""Each example gives its results in a real kernel, and the same outputs under `nbdag run`."""

import json
import re
import shutil
from pathlib import Path

import nbclient
import nbformat
import pytest

from tests.support.command_line import TIMEOUT_SECONDS, parse_task_states, run_nbdag

EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "notebooks"
EXPECTED_STDOUT_LINES = {
    "hello_world.ipynb": ["Hello, world!"],
    "formula_one.ipynb": [
        "Red Bull: 304 points, 7 wins, 12 podiums",
        "Ferrari: 228 points, 2 wins, 9 podiums",
        "Mercedes: 188 points, 0 wins, 5 podiums",
    ],
    "training.ipynb": ["SVR: RMSE 65.4", "LinearRegression: RMSE 56.4", "DecisionTreeRegressor: RMSE 67.3"],
    "sweep.ipynb": ["Degree 1 with a penalty of 0.0 has an error of 0.529."],
    "branching.ipynb": [
        "bayes is accurate",
        "The best model is bayes, with an accuracy of 97%.",
        "Path taken: is_accurate",
    ],
}
UNCACHED_TASK_STATES = {
    "branching.ipynb": {"is_accurate": "ran", "is_inaccurate": "skipped", "report": "ran"}
}


@pytest.fixture(autouse=True)
def copy_examples(tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES_DIRECTORY, tmp_path, dirs_exist_ok=True)
    monkeypatch.delenv("MPLBACKEND", raising=False)


def summarize_user_outputs(cell):
    """Return the stream text of `cell`, and the text and MIME types of its displays other than nbdag's."""
    outputs = [output for output in cell.get("outputs", ()) if "nbdag" not in output.get("metadata", {})]
    displays = [(output.data["text/plain"], sorted(output.data)) for output in outputs if "data" in output]
    return "".join(output.get("text", "") for output in outputs), displays


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES_DIRECTORY.glob("*.ipynb")))
def test_example_has_same_outputs_in_kernel_and_command_line(name, monkeypatch):
    monkeypatch.setenv("JPY_SESSION_NAME", str(Path(name).absolute()))
    executed = nbclient.execute(nbformat.read(name, 4), timeout=TIMEOUT_SECONDS)
    monkeypatch.delenv("JPY_SESSION_NAME")
    outputs = [summarize_user_outputs(cell) for cell in executed.cells]
    assert "".join(stdout for stdout, _ in outputs).splitlines() == EXPECTED_STDOUT_LINES[name]

    warm_states = parse_task_states(run_nbdag("run", name, "--json", "-o", "warm.ipynb"))
    assert warm_states == dict.fromkeys(warm_states, "cached") | UNCACHED_TASK_STATES.get(name, {})
    assert (
        run_nbdag("run", name, "--force", "-o", "forced.ipynb").stdout.splitlines()
        == EXPECTED_STDOUT_LINES[name]
    )
    for path in "warm.ipynb", "forced.ipynb":
        assert [summarize_user_outputs(cell) for cell in nbformat.read(path, 4).cells] == outputs


def test_higher_threshold_selects_other_branch():
    completed_process = run_nbdag("run", "branching.ipynb", "-p", "threshold", "0.99", "--json")
    assert (
        parse_task_states(completed_process)["is_accurate"],
        parse_task_states(completed_process)["report"],
    ) == ("skipped", "ran")
    assert "even bayes is inaccurate" in completed_process.stderr


def test_sweep_example_finds_best_degree():
    [command] = re.findall(r"nbdag (sweep [^`]*)`", Path("sweep.ipynb").read_text())
    runs = json.loads(run_nbdag(*command.split(), "--json").stdout)
    assert min(runs, key=lambda run: run["results"]["error"])["params"]["degree"] == 5
