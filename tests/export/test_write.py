"""The exported file is deterministic, passes ruff, escapes user text, and does not overwrite edits."""

import ast
import os
from pathlib import Path

import pytest

from nbdag import NbdagError
from nbdag.export.write import export_notebook
from nbdag.notebook.files import read_notebook
from tests.export.cases import CONTROL_FLOW_CASES, DATAFLOW_CASES, FAILURE_CASE
from tests.export.export_driver import (
    EXAMPLES_DIRECTORY,
    TARGETS,
    export_cells,
    run_export,
    run_python,
    write_notebook,
)

EXPORT_ALL_SCRIPT = """
import sys
from pathlib import Path
from nbdag.export.write import export_notebook
from nbdag.notebook.files import read_notebook
for path in sys.argv[2:]:
    for to in ("script", "plain", "airflow"):
        export_notebook(read_notebook(path), Path(sys.argv[1], f"{Path(path).stem}_{to}.py"), to)
"""
# This text has quotes, escapes and line breaks of every kind, followed by code that must not run.
SPECIAL_CHARACTERS = "a \"\"\" ''' \\ \\N{x} {{ ds }} \x0c \u2028 \r raise SystemExit \x00 é \\"


def test_export_is_deterministic_and_passes_ruff():
    texts = (
        DATAFLOW_CASES
        | {name: case[0] for name, case in CONTROL_FLOW_CASES.items()}
        | {"failure": FAILURE_CASE}
    )
    del texts["unbound_and_deleted"]  # The code of this notebook fails ruff before it is exported.
    paths = [
        *(write_notebook(text, f"{name}.ipynb") for name, text in texts.items()),
        *EXAMPLES_DIRECTORY.glob("*.ipynb"),
    ]
    for seed in "12":
        completed = run_python(
            "-c", EXPORT_ALL_SCRIPT, seed, *paths, env=os.environ | {"PYTHONHASHSEED": seed}
        )
        assert not completed.returncode, completed.stderr
    first, second = ({path.name: path.read_text() for path in Path(seed).iterdir()} for seed in "12")
    assert len(first) == 3 * len(paths)
    assert first == second
    ruff_result = run_python(
        "-m", "ruff", "check", "--isolated", "--no-cache", "--extend-select=E4,E7,F,I,W", "1"
    )
    assert not ruff_result.returncode, ruff_result.stdout


@pytest.mark.parametrize("target", TARGETS)
def test_export_escapes_markdown_and_file_names(target):
    cells = [
        f"#markdown\n# {SPECIAL_CHARACTERS}",
        "import os",
        f"#markdown\n## {SPECIAL_CHARACTERS}",
        "LIMIT = 1\nprint(0)",
        f"#markdown\n## {SPECIAL_CHARACTERS}",
        f'#markdown\n{SPECIAL_CHARACTERS}"',
    ]
    path = write_notebook(
        [*cells, "%%task a\nprint(LIMIT)", f"#markdown\n{SPECIAL_CHARACTERS}"], 'x"""\nraise 1.ipynb'
    )
    export_notebook(read_notebook(path), Path('a"b/out.py'), target)
    tree = ast.parse(Path('a"b/out.py').read_bytes())
    assert "\\N{x}" in ast.get_docstring(tree)
    assert not any(isinstance(node, ast.Raise) for node in ast.walk(tree))


@pytest.mark.parametrize("target", ["script", "plain"])
def test_export_preserves_parameter_default_and_bash_script(target):
    script = 'cat <<\'END\'\n\\n """ ${x} `id` \\\n  "\nEND'
    cells = [
        f"#tag parameters\ntext = {SPECIAL_CHARACTERS!r}",
        "%%task show\nprint(ascii(text))",
        f"%%task sh bash\n{script}",
    ]
    assert run_export(export_cells(cells, target)) == f'{SPECIAL_CHARACTERS!a}\n\\n """ ${{x}} `id` \\\n  "\n'


def test_export_overwrites_unedited_file_with_crlf():
    output_path = export_cells("print(1)")
    output_path.write_bytes(output_path.read_bytes().replace(b"\n", b"\r\n"))
    assert "print(2)" in export_cells("print(2)").read_text()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text + "# mine\n", "was edited since"),
        (lambda text: "#!/usr/bin/env python\n" + text, "was edited since"),
        (lambda text: "print('mine')\n", "was not written by nbdag export"),
    ],
)
def test_export_overwrites_edited_file_only_with_force(edit, message):
    output_path = export_cells("print(1)")
    output_path.write_text(edited_text := edit(output_path.read_text()))
    with pytest.raises(NbdagError, match=message):
        export_cells("print(2)")
    assert output_path.read_text() == edited_text
    assert "print(2)" in export_cells("print(2)", force=True).read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output_path": "notebook.ipynb", "force": True}, "is the notebook itself"),
        ({"output_path": "notebook.ipynb/out.py"}, "cannot write"),
        ({"target": "airflw"}, "Did you mean 'airflow'"),
        ({"schedule": "@daily"}, "only an Airflow export holds a schedule"),
        ({"target": "airflow", "schedule": "61 * * * *"}, "is not a cron expression"),
        ({"target": "airflow", "schedule": "*/5 * * * * *"}, "has seconds"),
        ({"target": "airflow", "tz": "Europe/Pari"}, "Did you mean 'Europe/Paris'"),
    ],
)
def test_export_rejects_invalid_arguments(options, message):
    with pytest.raises(NbdagError, match=message):
        export_cells("print(1)", **options)
