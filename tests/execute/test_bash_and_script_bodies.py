"""`bash` and `script=`, in a header and on the decorator."""

import subprocess

import pytest

import nbdag
from tests.support.waiting import wait_for_exit, wait_for_pids


def test_bash_reads_variables_as_text_and_returns_last_line(shell, tmp_path):
    output = shell.run_all("""
        name = "$(touch pwned); `touch pwned`"
        %%task greet bash
        echo first
        echo oops >&2
        echo "$name"
    """)
    assert (output[1].stdout, output[1].stderr) == ("first\n$(touch pwned); `touch pwned`\n", "oops\n")
    assert shell.evaluate_literal("greet == name")
    assert not (tmp_path / "pwned").exists()
    shell.run_cell("greet")
    assert (shell.get_states(), shell.get_reason("greet")) == ({"greet": "ran"}, "ran a subprocess")


@pytest.mark.parametrize("script", ["exit 99", "false | true", "false\necho on"])
def test_bash_fails_at_the_first_error(shell, script):
    (output,) = shell.run_all([f"%%task step bash\n{script}"])
    assert (output.error_name, output.stdout, shell.get_states()) == (
        "CalledProcessError",
        "",
        {"step": "failed"},
    )


def test_bash_is_reused_with_cache_on(shell):
    shell.run_all("n = 1\n%%task stamp bash cache=on\necho $n $RANDOM")
    first = shell.evaluate_literal("stamp")
    shell.restart()
    shell.run_all()
    assert shell.evaluate_literal("stamp") == first


def test_bash_output_is_streamed_and_interrupt_kills_child_processes(kernel, tmp_path):
    source = "%%task wait bash\nsleep 600 &\necho $! $$ > pids\necho started\nwait"
    output = kernel.execute(source, on_output=lambda _: kernel.manager.interrupt_kernel())
    assert output.error_name == "KeyboardInterrupt"
    wait_for_exit(wait_for_pids(tmp_path / "pids"))


def test_script_shares_namespace_and_is_reread(shell, tmp_path):
    script = tmp_path / "scale.py"
    script.write_text("scaled = [x * 2 for x in xs]\n")
    shell.run_all("xs, k = [1, 2], 5\n%%task scale script=scale.py\n%%task total\nsum(scaled)")
    assert shell.evaluate_literal("total") == 6
    script.write_text("scaled = [x * k for x in xs]\n")
    shell.run_cell("total")
    assert (shell.evaluate_literal("total"), shell.get_reason("scale")) == (15, "code changed")


@pytest.mark.parametrize(
    ("content", "body", "error", "expected_message"),
    [
        (None, "", "FileNotFoundError", "s.py"),
        ("x = (", "", "SyntaxError", "s.py"),
        ("x = 1", "y = 2", "UsageError", "both `script=` and code"),
    ],
)
def test_invalid_script_error_names_cause(shell, tmp_path, content, body, error, expected_message):
    if content:
        (tmp_path / "s.py").write_text(content)
    output = shell.execute(f"%%task s script=s.py\n{body}")
    assert output.error_name == error and expected_message in output.error_message


def test_decorator_accepts_bash_and_script_options(tmp_path):
    (tmp_path / "split.py").write_text("import math\nlow, high = math.floor(x), math.ceil(x)\n")
    dag = nbdag.Dag()

    @dag.task(script="split.py")
    def split(x=1.5): ...

    @dag.task(bash=True, final=True)
    def span(low, high):
        return 'test "$low" -ge 0; echo "$low to $high"'

    assert dag.run() == "1 to 2"
    (tmp_path / "split.py").write_text("low, high = 0, x\n")
    assert dag.run() == "0 to 1.5"
    (tmp_path / "split.py").write_text("low, high = -1, x\n")
    with pytest.raises(subprocess.CalledProcessError):
        dag.run()
