from nbdag.core.run_history import Run, TaskRun
from nbdag.core.states import TaskState
from nbdag.render.history import MAX_TIMELINE_BARS, build_history_output


def make_run(state, tasks, finished=110):
    return Run("id", state, "button", 100, finished, None, None, tasks)


def test_history_lists_newest_run_first_with_proportional_timeline():
    tasks = {
        "a": TaskRun(TaskState.RAN, "first run", 100, 2),
        "<b>": TaskRun(TaskState.FAILED, "<img>", 102, 8),
    }
    data = build_history_output([make_run("failed", tasks), make_run("running", {}, finished=None)])["data"]
    _, newest, oldest = data["text/plain"].splitlines()
    assert newest.split()[2:] == ["running", "button"]
    assert oldest.endswith("10 s  1 ran · 1 failed")
    assert "margin-left:20.0%;width:80.0%" in data["text/html"]
    assert "<b>" not in data["text/html"] and "<img>" not in data["text/html"]


def test_timeline_keeps_only_longest_tasks():
    tasks = {f"t{n}": TaskRun(TaskState.RAN, "", 100, n / 1000) for n in range(MAX_TIMELINE_BARS + 5)}
    html = build_history_output([make_run("success", tasks)])["data"]["text/html"]
    assert "and 5 shorter tasks" in html and " t5<" in html and " t4<" not in html


def test_history_without_runs_shows_message():
    assert build_history_output([])["data"] == {"text/plain": "No runs yet."}
