"""The manual's examples run and print the documented output: the `text` block that follows the code."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from tests.support.command_line import run_command, run_nbdag, write_notebook
from tests.support.kernel import KernelDriver

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE_PATTERN = re.compile(r"```python\n(.*?)```\n(?:```text\n(.*?)```)?", re.DOTALL)
SALES_CSV = "shop,amount\nnorth,10\nnorth,20\nsouth,5\nsouth,40\n"


@pytest.fixture(autouse=True)
def sales_csv():
    Path("sales.csv").write_text(SALES_CSV)


def read_examples(page):
    return tuple(zip(*EXAMPLE_PATTERN.findall((ROOT / page).read_text()), strict=True))


@pytest.mark.parametrize("page", ["README.md", "docs/tour.md", "docs/headers.md", "docs/parallel.md"])
def test_cell_examples_print_documented_output(tmp_path, page):
    cells, expected_outputs = read_examples(page)
    with KernelDriver(tmp_path, load="pass") as kernel:
        results = kernel.run_all(cells)
    assert [result.traceback for result in results] == [""] * len(cells)
    assert [result.stdout for result in results] == list(expected_outputs)


def test_python_examples_print_documented_output():
    programs, expected_outputs = read_examples("docs/python.md")
    Path("program.py").write_text("\n".join(programs))
    assert run_command(sys.executable, "program.py").stdout == "".join(expected_outputs)


def test_tour_commands_succeed():
    text = (ROOT / "docs/tour.md").read_text()
    write_notebook(
        'import pandas as pd\n---\nsales = pd.read_csv("sales.csv")\n---\nprint(len(sales))', "old.ipynb"
    )
    for line in re.findall(r"(?m)^nbdag (.*)", text.replace('"0 6 * * *"', '"* * * * * *" --max-runs 1')):
        process = run_nbdag(*shlex.split(line))
    assert "success" in process.stdout
    assert run_command(sys.executable, "pipeline.py").stdout == "4\n"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
