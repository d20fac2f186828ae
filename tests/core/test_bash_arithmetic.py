"""Values that bash arithmetic would evaluate are refused, in tasks and in exports."""

import subprocess
from pathlib import Path

import pytest

from nbdag.execute import bash_body
from nbdag.export.runtime import shell as export_runtime

both_runners = pytest.mark.parametrize(
    "run_bash",
    [bash_body.run_bash, lambda script, variables: export_runtime.run_bash(script, **variables)],
    ids=["task", "export"],
)
COMMAND_IN_SUBSCRIPT = "a[$(touch injected)]"


@both_runners
@pytest.mark.parametrize(
    "script",
    [
        "echo $(( count + 1 ))",
        "echo $(( (${count} + 1) * 2 ))",
        "if (( count > 1 )); then :; fi",
        "let total=count+1",
        "[[ $count -gt 1 ]]",
        "echo $[count]",
        "copy=$count; echo $(( copy ))",
        "text=abc; echo ${text:count}",
        "items=(1); echo ${items[count]}",
        "declare -i total=$count",
        "declare -n reference=$count; echo $reference",
        "echo ${!count}",
    ],
)
def test_command_in_value_is_refused(run_bash, script):
    with pytest.raises(ValueError, match="`count`"):
        run_bash(script, {"count": COMMAND_IN_SUBSCRIPT})
    assert not Path("injected").exists()
    subprocess.run(["env", f"count={COMMAND_IN_SUBSCRIPT}", "bash", "-c", script], check=False)
    assert Path("injected").exists()


@both_runners
@pytest.mark.parametrize(
    ("script", "value", "expected"),
    [
        ("echo $(( count + 1 ))", -3, "-2"),
        ('echo "$count"', COMMAND_IN_SUBSCRIPT, COMMAND_IN_SUBSCRIPT),
        ("echo $(( ${#count} + $(echo $count | wc -c) ))", "abc", "7"),
        ("for ((count = 0; count < 2; count++)); do echo $count; done", "text", "1"),
    ],
)
def test_value_without_command_is_accepted(run_bash, script, value, expected):
    assert run_bash(script, {"count": value}) == expected


def test_task_reads_bare_operand_and_refuses_text(shell):
    assert shell.run_all("count = 2\n%%task add bash\necho $(( count + 1 ))")[-1].stdout == "3\n"
    shell.edit_cell("count = 2", "count = 'two'")
    assert "`count`, whose value is not a number" in shell.run_all()[-1].error_message


@pytest.mark.parametrize("script", ["count=$(( count + 1 )); printenv count", "echo $(( ${count:-0} + 1 ))"])
def test_incremented_or_defaulted_operand_is_read_and_checked(shell, script):
    assert shell.run_all(f"count = 2\n%%task add bash\n{script}")[-1].stdout == "3\n"
    shell.edit_cell("count = 2", "count = 'two'")
    assert "`count`, whose value is not a number" in shell.run_all()[-1].error_message
