"""`sweep`, `compare` and `load_runs`."""

import json

import nbdag
from tests.support.command_line import count_executions, find_files_containing, run_nbdag, write_notebook

TRAINING = """
    # parameters
    rate = 1
    mode = "fast"
    seed = 7
    api_token = ""
    %%task load
    import time
    time.sleep(0.5)
    data = [1, 2, 3]
    len(data)
    %%task score
    sum(data) / rate + len(mode)
"""


def test_parallel_sweep_shares_ancestors_survives_failure_and_restores():
    write_notebook(TRAINING)
    arguments = ["sweep", "nb.ipynb", "-p", "rate", "0", "-p", "rate", "2", "-p", "rate", "3", "-j", "3"]
    completed = run_nbdag(*arguments, status=1)
    assert [line.split()[1:] for line in completed.stdout.splitlines()] == [
        ["state", "rate", "score"],
        ["failed", "0"],
        ["success", "2", "7.0"],
        ["success", "3", "6.0"],
    ]
    assert "✗ rate=0 · 'score' raised ZeroDivisionError" in completed.stderr
    assert (count_executions("load"), count_executions("score")) == (1, 2)
    runs = json.loads(run_nbdag("sweep", "nb.ipynb", "score", *arguments[5:], "--json").stdout)
    assert [(run["params"], run["results"]) for run in runs] == [
        ({"rate": 2, "seed": 7}, {"load": 3, "score": 7.0}),
        ({"rate": 3, "seed": 7}, {"load": 3, "score": 6.0}),
    ]
    assert (count_executions("load"), count_executions("score")) == (1, 2)


def test_history_records_only_varied_text_and_no_secret(nbdag_home):
    write_notebook(TRAINING.replace("0.5", "0") + "    %%task echo\n    api_token.strip()")
    secret = "Zq81-vault-77x"
    completed = run_nbdag(
        "sweep", "nb.ipynb", "-p", "mode", "a", "-p", "mode", "bb", "-p", "api_token", secret
    )
    run_nbdag("run", "nb.ipynb", "-p", "mode", "unrecorded")
    frame = nbdag.load_runs("nb.ipynb")
    assert frame["mode"].fillna("").tolist() == ["a", "bb", ""]
    assert frame["score"].tolist() == [7, 8, 16]
    assert "api_token" not in frame
    assert secret not in completed.stdout + completed.stderr
    assert find_files_containing(secret, nbdag_home) == []


def test_parallel_sweep_reruns_serially_if_combinations_write_same_file():
    write_notebook("""
        # parameters
        rate = 1
        %%task save
        import time
        from pathlib import Path
        Path("model.txt").write_text(str(rate))
        %%task wait deps=save
        Path(f"saved-{rate}").touch()
        while not (Path("saved-1").exists() and Path("saved-2").exists()):
            time.sleep(0.01)
        %%task score deps=wait
        int(Path("model.txt").read_text())
    """)
    completed = run_nbdag("sweep", "nb.ipynb", "-p", "rate", "1", "-p", "rate", "2", "-j", "2", "--json")
    assert [run["results"]["score"] for run in json.loads(completed.stdout)] == [1, 2]


def test_two_runs_show_numeric_change_and_edited_tasks():
    text = "# parameters\nrate = 1\n%%task same\n5\n%%task score\nimport numpy\nnumpy.float32(rate / 2)"
    write_notebook(text)
    run_nbdag("run", "nb.ipynb")
    write_notebook(text.replace("/ 2", "/ 4"))
    run_nbdag("run", "nb.ipynb", "-p", "rate", "3")
    lines = run_nbdag("compare", "nb.ipynb").stdout.splitlines()
    assert lines[0].split() == ["run", "rate", "score", "code", "changed"]
    assert lines[-1].split() == ["change", "+2", "+0.25", "score"]
    assert "there is no run 'x'" in run_nbdag("compare", "nb.ipynb", "x", status=2).stderr


def test_unknown_parameter_or_task_starts_no_run():
    write_notebook(TRAINING)
    assert "Did you mean 'rate'" in run_nbdag("sweep", "nb.ipynb", "-p", "rat", "1", status=2).stderr
    assert "no task 'x'" in run_nbdag("sweep", "nb.ipynb", "x", "-p", "rate", "1", status=2).stderr
    assert nbdag.load_runs("nb.ipynb").empty


def test_magics_return_frames(kernel):
    kernel.write_cells("# parameters\nrate = 1\n%%task score\nrate * 10")
    write_notebook("# parameters\nrate = 1\n%%task score\nrate * 10", kernel.path)
    kernel.execute("# parameters\nrate = 1", "cell-1")
    kernel.execute("%%task score\nrate * 10", "cell-2")
    output = kernel.execute("table = %dag sweep -p rate 2 -p rate 3 -p rate 4", "sweep")
    assert output.status_lines == ["✓ rate=2", "✓ rate=3", "✓ rate=4"]
    assert kernel.evaluate_literal("table.to_dict('list')") == {"rate": [2, 3, 4], "score": [20, 30, 40]}
    kernel.execute("table = %dag compare", "compare")
    assert kernel.evaluate_literal("table.to_dict('list')") == {
        "rate": [1, 2, 3, 4],
        "score": [10, 20, 30, 40],
    }
