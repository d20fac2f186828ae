"""`branch`, `when=` and `trigger=`."""

import pytest

import nbdag

BRANCHING = """
choice, log = "left", []
%%task pick branch
choice
%%task left deps=pick
log.append("left"); x = 1
%%task right deps=pick
log.append("right"); y = 2
%%task after_right deps=right
log.append("after")
%%task join deps=left,right
len(log)
%%task needs_y
y
"""


def test_branch_skips_descendants_but_not_join(shell):
    shell.run_all(BRANCHING)
    skipped = {task for task, state in shell.get_states().items() if state == "skipped"}
    assert (skipped, shell.evaluate_literal("log, join")) == (
        {"right", "after_right", "needs_y"},
        (["left"], 1),
    )


def test_skip_unbinds_previous_outputs(shell):
    shell.run_all(BRANCHING)
    shell.edit_cell('choice, log = "left"', 'choice, log = "right"')
    shell.run_all()
    assert shell.evaluate_literal("log, needs_y, 'x' in globals()") == (["right", "after"], 2, False)


@pytest.mark.parametrize(
    ("choice", "expected_message"),
    [("'join'", "does not have deps=pick"), ("'lfet'", "'left'"), ("1", "name")],
)
def test_invalid_branch_result_fails_task(shell, choice, expected_message):
    output = shell.run_all(BRANCHING.replace('log = "left"', f"log = {choice}"))
    assert expected_message in output[1].error_message and shell.get_states()["pick"] == "failed"


def test_input_resolution_ignores_skipped_writer(shell):
    shell.run_all("x, go = 1, False\n%%task double when=go\nx *= 2\n%%task show\nx")
    assert (shell.evaluate_literal("show"), shell.get_reason("double")) == (1, "`go` is false")
    shell.run_cell(shell.edit_cell("False", "True"))
    shell.run_cell("show")
    assert shell.evaluate_literal("show") == 2


@pytest.mark.parametrize(
    ("rule", "state"),
    [
        *[(rule, "ran") for rule in ("all_done", "one_failed", "one_success", "one_done", "always")],
        *[(rule, "blocked") for rule in ("all_success", "none_failed", "none_failed_min_one_success")],
        *[(rule, "skipped") for rule in ("all_failed", "all_skipped", "none_skipped")],
    ],
)
def test_trigger_rule_with_successful_failed_and_skipped_parents(rule, state):
    dag = nbdag.Dag()
    dag.task(name="good")(lambda: 1)
    dag.task(name="bad")(lambda: 1 / 0)
    dag.task(name="off", when="False")(lambda: 1)
    dag.task(name="last", deps=["good", "bad", "off"], trigger=rule)(lambda: 1)
    with pytest.raises(ZeroDivisionError):
        dag.run()
    assert dag["last"].state == state
