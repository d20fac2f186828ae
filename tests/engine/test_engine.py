"""Tests of edges, reuse and staleness, each written as a small notebook."""

import pytest

CHAIN = """
limit = 2
%%task load
rows = [1, 2, 3]
%%task clean
rows = [row for row in rows if row >= limit]
%%task total
print("summing")
sum(rows)
"""


def test_cell_execution_runs_outdated_ancestors(shell):
    shell.write_cells(CHAIN)
    output = shell.run_cell("total")
    assert (output.stdout, output.displays) == ("summing\n", ["5"])
    assert shell.evaluate_literal("__import__('nbdag').current()['total'].deps") == ["clean"]


def test_restart_restores_values_and_stdout(shell):
    shell.run_all(CHAIN)
    shell.restart()
    output = shell.run_all()[-1]
    assert (output.stdout, output.displays, shell.evaluate_literal("rows")) == ("summing\n", ["5"], [2, 3])
    assert set(shell.get_states().values()) == {"cached"}


def test_plain_cell_execution_marks_readers_stale(shell):
    shell.run_all(CHAIN)
    shell.run_cell(shell.edit_cell("limit = 2", "limit = 3"))
    assert shell.get_states() == {"load": "ran", "clean": "stale", "total": "stale"}
    assert shell.get_reason("clean") == "`limit` changed"


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_tasks"),
    [
        # `clean` gives the same rows after this edit, so `total` does not run.
        ("[1, 2, 3]", "[0, 2, 3]", {"load", "clean"}),
        ("[1, 2, 3]", "[1, 2,  3]  # all of them", set()),
        ("[1, 2, 3]", "[1, 2, 4]", {"load", "clean", "total"}),
    ],
)
def test_edit_reruns_only_affected_tasks_and_revert_hits_cache(shell, old_text, new_text, expected_tasks):
    shell.run_all(CHAIN)
    shell.edit_cell(old_text, new_text)
    shell.run_all()
    assert {task for task, state in shell.get_states().items() if state == "ran"} == expected_tasks
    shell.edit_cell(new_text, old_text)
    shell.run_all()
    assert set(shell.get_states().values()) == {"cached"}


@pytest.mark.parametrize("body", ["xs = xs + [1]", "xs.append(1)", "xs += [1]"])
def test_task_reexecution_is_idempotent(shell, body):
    shell.run_all(["xs = []", f"%%task grow cache=off\n{body}"])
    shell.run_cell("grow")
    assert shell.evaluate_literal("xs") == [1]


@pytest.mark.parametrize(
    ("old_text", "new_text"), [("k = 2", "k = 3"), ("x * k", "x * k + 1"), ("return 1", "return 2")]
)
def test_edited_function_constant_or_class_invalidates_task(shell, old_text, new_text):
    shell.run_all("""
        k = 2
        ---
        def scale(x): return x * k
        ---
        class Unit:
            def size(self): return 1
        %%task answer
        scale(Unit().size())
    """)
    shell.edit_cell(old_text, new_text)
    shell.run_all()
    assert shell.evaluate_literal("answer == scale(Unit().size()) != 2")


def test_input_resolves_to_nearest_preceding_writer(shell):
    shell.run_all("%%task one\nx = 1\n%%task read cache=off\nx\n%%task two\nx = 2")
    assert shell.run_cell("read").displays == ["1"]
    assert shell.evaluate_literal("x, __import__('nbdag').current()['one'].outputs") == (2, {"x": 1})


def test_deps_may_name_later_task_whose_rerun_makes_child_stale(shell):
    shell.write_cells("%%task report deps=set_up\nprint('report')\n%%task set_up cache=off\nprint('set up')")
    shell.run_cell("report")
    shell.run_cell("set_up")
    assert shell.get_states() == {"set_up": "ran", "report": "stale"}


def test_rename_and_remove_discard_task_and_variables(shell):
    shell.run_all("%%task old\nx = 1\n2")
    shell.run_cell(shell.edit_cell("old\nx", "new\ny"))
    assert shell.get_states() == {"new": "ran"}
    assert shell.evaluate_literal("[name in globals() for name in ('x', 'old', 'y', 'new')]") == [
        False,
        False,
        True,
        True,
    ]
    shell.execute("%dag remove new")
    assert shell.get_states() == {}


def test_outputs_drops_temporaries_and_del_is_restored(shell):
    shell.run_all("gone = 1\n%%task a outputs=x\ntemporary = 1\nx = 2\n%%task b\ndel gone")
    shell.restart()
    shell.run_all()
    assert shell.evaluate_literal("x, 'temporary' in globals(), 'gone' in globals()") == (2, False, False)


def test_result_does_not_shadow_bound_name(shell):
    shell.run_all("data = 1\n%%task data\n2\n%%task sum\n3")
    assert shell.evaluate_literal("data, sum([4]), __import__('nbdag').current()['sum'].result") == (1, 4, 3)


def test_failure_blocks_descendants_until_user_executes_one(shell):
    shell.run_all("%%task a\nx = 1\n%%task b\nx + 1\n%%task other\n0")
    shell.edit_cell("x = 1", "x = 5\n1 / 0")
    assert shell.execute("%dag run").error_name == "ZeroDivisionError"
    assert shell.get_states() == {"a": "failed", "b": "blocked", "other": "cached"}
    output = shell.run_cell("b")
    assert output.displays == ["6"] and "failed a left behind" in output.status_lines[-1]


def test_unserializable_output_is_usable(shell):
    output = shell.run_all("%%task make\nnumbers = (n for n in (1, 2))\n%%task use\nsum(numbers)")
    assert shell.evaluate_literal("use") == 3
    assert "numbers holds a generator" in output[0].status_lines[-1]


@pytest.mark.parametrize(
    ("cells", "expected_message"),
    [
        (
            ["%%task clean\n1", "%%task train deps=claen\n1"],
            "'claen', which is not a task. Did you mean 'clean'?",
        ),
        (["%%task a dpes=b\n1"], "Did you mean 'deps'?"),
        (["%%task a deps=a\n1"], "a → a"),
    ],
)
def test_invalid_header_error_names_cause(shell, cells, expected_message):
    for cell in cells:
        output = shell.execute(cell)
    assert output.error_name == "UsageError" and expected_message in output.error_message


def test_from_option_reruns_only_task_and_descendants(shell):
    shell.run_all(CHAIN)
    shell.restart()
    shell.run_all()
    shell.execute("%dag run --from clean")
    assert shell.get_states() == {"load": "cached", "clean": "ran", "total": "ran"}


def test_why_shows_code_diff(shell):
    shell.run_all(CHAIN)
    shell.edit_cell("sum(rows)", "max(rows)")
    why = shell.evaluate_literal("__import__('nbdag').current().why('total').diff")
    assert "-sum(rows)\n+max(rows)" in why


def test_pin_survives_edit_restart_and_cache_clear(shell):
    shell.run_all(CHAIN)
    shell.execute("%dag pin clean\n%dag cache clear")
    shell.edit_cell("limit = 2", "limit = 3")
    shell.restart()
    shell.run_all()
    assert (shell.evaluate_literal("total"), shell.get_reason("clean")) == (5, "pinned")
    shell.execute("%dag unpin clean")
    shell.run_cell("total")
    assert shell.evaluate_literal("total") == 3


def test_accept_expires_on_next_edit(shell):
    shell.run_all("def slow(): return 1\n%%task a\nslow()")
    shell.run_cell(shell.edit_cell("return 1", "return 0 + True"))
    shell.execute("%dag accept")
    shell.run_cell("a")
    assert shell.get_states() == {"a": "cached"}
    shell.run_cell(shell.edit_cell("0 + True", "2"))
    assert shell.run_cell("a").displays == ["2"]


@pytest.mark.parametrize("numbers", ["(n for n in range(9))", "iter(range(9))"])
def test_consumed_iterator_is_recreated_for_rerun(shell, numbers):
    shell.run_all(f"%%task make\nnumbers = {numbers}\n%%task take\nfirst = next(numbers)")
    shell.run_cell(shell.edit_cell("next(numbers)", "next(numbers) + 10"))
    assert shell.evaluate_literal("first, next(numbers)") == (10, 1)


def test_query_rerun_does_not_repeat_insert(shell):
    shell.run_all("""
        import sqlite3
        %%task connect
        cursor = sqlite3.connect("a.db", isolation_level=None).execute("create table if not exists t(v)")
        %%task insert
        cursor.execute("insert into t values (1)");
        %%task count
        rows = cursor.execute("select * from t").fetchall()
    """)
    shell.run_cell("count")
    assert shell.evaluate_literal("rows") == [(1,)]


def test_module_mutation_does_not_invalidate_earlier_tasks(shell, tmp_path, monkeypatch):
    (tmp_path / "notes.py").write_text("seen = []")
    monkeypatch.syspath_prepend(tmp_path)
    shell.run_all("""
        import notes
        %%task count
        before = len(notes.seen)
        %%task add
        notes.seen.append(1)
        %%task after
        len(notes.seen) + before
    """)
    assert set(shell.get_states().values()) == {"ran"}


def test_interrupt_between_tasks_fails_cell(shell, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    shell.run_all(CHAIN)
    monkeypatch.setattr("nbdag.engine.scheduling.scheduler.Scheduler._select_instruction", interrupt)
    assert shell.execute("%dag run --force").error_name
