"""An export prints the results that nothing reads, and its functions return what they compute."""

import runpy

import pytest

from tests.export.export_driver import export_cells, run_export, write_notebook
from tests.support.command_line import run_nbdag

parametrize_target = pytest.mark.parametrize("target", ["script", "plain"])


@parametrize_target
@pytest.mark.parametrize(
    ("cells", "expected_stdout"),
    [
        (["%%task base\n20", "%%task answer\nbase + 22"], "42\n"),
        (
            ["%%task a\nx = 1\nx + 1", "%%task b\ny = x\ny", "x, y", "(x), y  # a comment"],
            "2\n1\n(1, 1)\n(1, 1)\n",
        ),
        (["%%task quiet\n1;", "%%task nothing\nNone"], ""),
        (["items = [1, 2]", "%%task doubled map=n:items\n2 * n"], "[2, 4]\n"),
        (["def display(text):\n    return text.upper()", "display('a')"], "'A'\n"),
        (["set('cab')"], "{'a', 'b', 'c'}\n"),
        (["rows = [3]", "%%task last\nrows.pop()"], "3\n"),
    ],
)
def test_unread_result_is_printed(cells, expected_stdout, target):
    output_path = export_cells(cells, target)
    assert [run_export(output_path), run_export(output_path)] == [expected_stdout] * 2


@parametrize_target
@pytest.mark.parametrize(
    "call", ["np.random.seed(0)", "df.info()", "df.dropna(inplace=True)", "rows.sort()", "check(df)"]
)
def test_call_for_side_effect_stays_a_statement(call, target):
    cells = [
        "import numpy as np\nimport pandas as pd\ndef check(frame):\n    assert len(frame)",
        f"%%task clean\nrows = [1]\ndf = pd.DataFrame(rows)\n{call}",
        "%%task show\nprint(df)",
    ]
    assert f"\n    {call}\n    return " in export_cells(cells, target).read_text()


@parametrize_target
def test_function_returns_variable_that_no_cell_reads(target):
    cells = ["%%task load\nrows = [0, 1]", "%%task clean\ncleaned = [n for n in rows if n]\nprint(cleaned)"]
    assert runpy.run_path(str(export_cells(cells, target)))["clean"]([0, 2]) == [2]


@parametrize_target
@pytest.mark.parametrize(
    "cell",
    [
        "import matplotlib.pyplot as plt\ncolor = {'caps': 'k'}\nlines = plt.plot([1], color=color['caps'])",
        "total = sum([1, 2])\nprint(f'{total:.1f}')",
    ],
)
def test_function_that_draws_or_reports_returns_nothing(cell, target):
    assert runpy.run_path(str(export_cells([f"%%task show\n{cell}"], target)))["show"]() is None


@pytest.mark.parametrize(("expression", "expected_result"), [("sum(rows)", 3), ("rows[:1]", [1, 2])])
def test_script_task_returns_its_result_unless_that_previews_an_output(expression, expected_result, capsys):
    cells = [f"%%task load\nrows = [1, 2]\n{expression}", "%%task count\nrow_count = len(rows)"]
    assert runpy.run_path(str(export_cells(cells)))["dag"].run("load") == expected_result
    assert capsys.readouterr().out == f"{eval(expression, {'rows': [1, 2]})}\n"


@parametrize_target
def test_result_is_printed_by_its_function_and_has_a_noun_name(target):
    cells = ["%%task load\nrows = [1, 2]\nsum(rows)", "%%task count\n%time len(rows)"]
    text = export_cells(cells, target).read_text()
    assert [word for word in ('"load"', "timed_value", "print_result(count(") if word in text] == []
    assert "        result = len(rows)\n    print_result(result)\n" in text
    assert ("return result" in text) == (target == "script")


def test_pinned_task_is_reported_at_export_and_in_file(tmp_path):
    path = write_notebook("%load_ext nbdag\n%%task draw\nx = 1")
    run_nbdag("run", path)
    assert "Pinned" not in run_nbdag("export", path, "-o", "out.py").stdout
    run_nbdag("pin", path, "draw")
    assert "Warning: Pinned in the notebook: draw." in run_nbdag("export", path, "-o", "out.py").stdout
    assert "Pinned in the notebook: draw." in (tmp_path / "out.py").read_text()


@parametrize_target
def test_version_option_is_evaluated_only_by_script(target, tmp_path):
    cells = [
        "from pathlib import Path\nstamp = Path('stamp.txt')",
        '%%task load version="Path(stamp).read_text()"\nimport random\nprint(random.random())',
    ]
    output_path = export_cells(cells, target)
    draws = []
    for version in "112":
        (tmp_path / "stamp.txt").write_text(version)
        draws.append(run_export(output_path))
    assert (draws[0] == draws[1], draws[1] == draws[2]) == (target == "script", False)
