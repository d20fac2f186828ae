"""Export translates magics to Python, and rejects unsupported code with its cell and line."""

import re
from pathlib import Path

import pytest

from nbdag import NbdagError
from tests.export.export_driver import TARGETS, export_cells, run_export


@pytest.mark.parametrize("target", ["script", "plain"])
@pytest.mark.parametrize(
    ("cells", "expected_stdout"),
    [
        (["word = 'hi'", "!echo $word {1 + 1}"], "hi 2\n"),
        (["lines = !printf 'a\\nb'", "print(lines, lines.s)"], r"\['a', 'b'\] a b\n"),
        (["for n in (1, 2):\n    !echo $n"], "1\n2\n"),
        (["%%bash\necho one\necho two"], "one\ntwo\n"),
        (["%env EXPORT_MODE=fast", "!printenv EXPORT_MODE"], "env: EXPORT_MODE=fast\nfast\n"),
        (["%%writefile note.txt\na 'b' \\n", "%cat note.txt"], r"Writing note.txt\na 'b' \\n\n"),
        (["%mkdir deep\n%cd -q deep", "here = %pwd\nprint(here[-4:])"], "deep\n"),
        (["%%capture out\nprint('hidden')", "print(out.stdout.upper())"], "HIDDEN\n\n"),
        (["%%time\nx = 1", "y = %time x + 1\nprint(y)"], "(CPU times.*\nWall time.*\n){2}2\n"),
        (["%%time\nimport math; x = 1.5\nmath.floor(x)"], "CPU times.*\nWall time.*\n1\n"),
        (["x = [2, 1]", "%timeit -n 1 -r 1 x.sort()", "print(x)"], r".* per loop .*\n\[1, 2\]\n"),
        (["%%timeit -n 2 -r 1 x = 0\nx += 1"], ".* per loop .*\n"),
        (["from IPython.display import Markdown, display", "display(Markdown('**a**'))"], r"\*\*a\*\*\n"),
        (["from IPython.display import Image", "display(Image(filename='a.png'))"], "<image a.png>\n"),
        (["x = 1", "#tag raises-exception\nx = 2\ny = 1 / 0", "print(x)"], "2\n"),
        (["#tag raises-exception\nimport math\nimport not_installed", "print(math.floor(1.5))"], "1\n"),
        (["#tag raises-exception\nx[(:, 1)]", "print('on')"], "on\n"),
        (["x = [1]", "%xdel x", "print('x' in dir())"], "False\n"),
        (["#tag skip-execution\nprint('no')", "print('yes')"], "yes\n"),
        (["#tag skip-export\n%debug_this\nprint('no')", "print('yes')"], "yes\n"),
    ],
)
def test_translated_magic_matches_ipython(cells, expected_stdout, target):
    assert re.fullmatch(expected_stdout, run_export(export_cells(cells, target)))


def test_interactive_magics_and_illustrations_are_omitted():
    cells = [
        "%load_ext nbdag\n%matplotlib inline\n%pip install x\nlen?\nfrom IPython.display import Image",
        "Image(filename='a.png', width=5)",
        "print(1)",
    ]
    text = export_cells(cells).read_text()
    assert re.findall("%|Image|MediaPlaceholder|@dag.task", text) == ["@dag.task"]
    assert "Requires: pip install x" in text


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("%%task a\nx = 1\n%run other.py", "line 3: `%run` has no counterpart"),
        ("%%sql --save top\nselect 1", "line 1: the option `--save` of `%sql` has no counterpart"),
        ("x = 1\n%sql select {{ x | int }}", "line 2: the Jinja expression"),
        ("%%time\nx = 1\n\n%store x", "line 4: `%store` has no counterpart"),
        (
            "# task: a\n\nx = (1,\n  2)\nget_ipython().magics",
            r"line 5: `get_ipython\(\)` needs the notebook's",
        ),
        ("x = 1\nfrom IPython.display import Audio", "line 2: IPython needs the notebook's kernel"),
        ("%%task a\nx = 1\ny = = 2", "line 3: it has a syntax error"),
        ("%%task a\nreturn 1", "line 2: it has a syntax error"),
        ("%%task a\n!echo hi\nprint(missing)", "line 3: no cell defines `missing`"),
        ("x = 1\nprint(Out[1])", "line 2: `Out` is the kernel's history"),
        ("x = 1\nglobals()['y'] = 2", "line 2: it binds variables by their names"),
        ("x = 1\nfrom no_such_module import *", "line 2: `no_such_module` cannot be imported here"),
        ("%%task a deps=frist\n1", "line 1: .*Did you mean 'first'"),
        ("%%task first\n2", "line 1: cell 2 is the task 'first' too"),
        ("%%task a script=gone.py", "line 1: cannot read gone.py"),
        ("%%task a script=notebook.ipynb\nx = 1", "line 1: .*code of its own"),
        ('%%task a when="missing > 1"\nx = 1', "line 1: no cell defines `missing`"),
        ("%%task a map=n:missing\nn", "line 1: no cell defines `missing`"),
    ],
)
def test_export_error_names_cell_and_line_and_writes_nothing(cell, message, target):
    with pytest.raises(NbdagError, match=f"^cannot export cell 3, {message}"):
        export_cells(["#markdown\nNotes", "%%task first\n1", cell], target)
    assert list(Path().iterdir()) == [Path("notebook.ipynb")]
