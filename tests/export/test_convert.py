"""`nbdag convert` adds task headers and changes nothing else."""

import json
import re
from pathlib import Path

import nbformat
import pytest

from nbdag import NbdagError
from nbdag.core.limits import MAX_NODES
from nbdag.export.convert import convert_notebook
from nbdag.notebook.files import read_notebook
from tests.export.export_driver import write_notebook

EXPECTED_NAMES_BY_CELL = {
    "%matplotlib inline\nimport os\nimport pandas as pd\nimport matplotlib.pyplot as plt": None,
    "!pip install scikit-learn": None,
    "pd.set_option('display.width', 80)\nLIMIT = 3\ntoken = os.environ['TOKEN']": None,
    "#tag parameters\nsizes = [1, 2]": None,
    "def tidy(frame):\n    return frame": None,
    "try:\n    import polars\nexcept ImportError:\n    polars = None\nprint(pd.__version__)": None,
    "import warnings\nfrom dotenv import load_dotenv\nload_dotenv()\nwarnings.simplefilter('ignore')": None,
    "import logging\nlog = logging.getLogger('sales')\nplt.style.use('bmh')": None,
    "import psycopg\ndatabase = psycopg.connect(host='db', password='hunter2hunter2')": None,
    "url = f'postgresql://ada:{token}@db/shop'\nengine = create_engine(url)": None,
    "shop = Shop(password='hunter2hunter2')": None,
    "%sql sqlite:///shop.db": None,
    "#markdown\nÉtude": None,
    "sales = pd.read_csv('sales.csv')": "load_sales",
    "sales.head()": None,
    "sales = sales.dropna()": "clean_sales",
    "sales = sales.dropna(axis=1)": "clean_sales_2",
    "%time model.fit(sales)": "train_model",
    "plt.plot(sales)": "plot_sales",
    "sales.to_csv('out.csv')": "save_sales",
    "%%time\nslow = tidy(sales)": "compute_slow",
    "!unzip sales.zip": "run_unzip",
    "sizes = [3]\ndef count():\n    local = 1": None,
    "%%bash\nls": None,
    "iris = load_iris()\ny = iris.target": "load_iris_data",
    "grouped = sales.groupby('shop')": "group_sales_by_shop",
    "%matplotlib inline\nplt.plot(y)": "plot_lines",
    "%%task mine\nx = tidy(sales)": None,
    "not Python at all": None,
}


def convert_file(source, output_path="out.ipynb"):
    convert_notebook(Path(source), Path(output_path))
    return Path(output_path)


def test_convert_adds_headers_except_to_setup_cells():
    source = write_notebook(list(EXPECTED_NAMES_BY_CELL))
    original, (load_cell, *converted_cells) = (
        read_notebook(source).cells,
        read_notebook(convert_file(source)).cells,
    )
    assert load_cell.source == "%load_ext nbdag"
    headers = [f"# task: {name}\n" if name else "" for name in EXPECTED_NAMES_BY_CELL.values()]
    assert [cell.source for cell in converted_cells] == [
        header + cell.source for header, cell in zip(headers, original, strict=True)
    ]
    nbformat.validate(json.loads(Path("out.ipynb").read_text("utf-8")))


@pytest.mark.parametrize("layout", [{"indent": 1}, {"indent": 4, "ensure_ascii": False}, {}])
@pytest.mark.parametrize(("byte_order_mark", "newline"), [(b"", b"\n"), (b"\xef\xbb\xbf", b"\r\n")])
def test_convert_preserves_other_bytes(layout, byte_order_mark, newline):
    output = {"output_type": "stream", "name": "stdout", "text": ['"source": ["é']}
    cell = {
        "source": ["x = [1]\n", "x"],
        "outputs": [output],
        "cell_type": "code",
        "metadata": {"source": 1.50},
    }
    cells = [cell | {"source": "%load_ext nbdag"}, cell, cell | {"source": "y = x * 2"}]
    text = json.dumps(
        {"nbformat": 4, "nbformat_minor": 2, "metadata": {"cells": []}, "cells": cells}, **layout
    )
    Path("in.ipynb").write_bytes(data := byte_order_mark + text.encode().replace(b"\n", newline))
    remainder, count = re.subn(
        rb'"# task: \w+\\n",\s*|# task: \w+\\n', b"", convert_file("in.ipynb").read_bytes()
    )
    assert (remainder, count) == (data, 2)


def test_convert_upgrades_nbformat_3():
    sheet = nbformat.v3.new_worksheet(cells=[nbformat.v3.new_code_cell(input="x = ['é']")])
    Path("in.ipynb").write_text(
        nbformat.v3.writes_json(nbformat.v3.new_notebook(worksheets=[sheet])), "utf-8"
    )
    nbformat.validate(json.loads(convert_file("in.ipynb").read_bytes()))
    assert read_notebook("out.ipynb").cells[1].source == "# task: analyze_lists\nx = ['é']"


def test_convert_preserves_percent_format():
    Path("in.py").write_bytes(
        b"# %%\r\nimport os\r\n\r\n# %% [markdown]\r\n# x = []\r\n\r\n# %% A title\r\nx = []\r\n"
    )
    expected = Path("in.py").read_bytes().replace(b"title\r\n", b"title\r\n# task: analyze_lists\r\n")
    assert convert_file("in.py", "out.py").read_bytes() == b"# %%\r\n# %load_ext nbdag\r\n\r\n" + expected


def test_convert_is_idempotent():
    converted_path = convert_file(write_notebook(list(EXPECTED_NAMES_BY_CELL)))
    assert convert_file(converted_path, "twice.ipynb").read_bytes() == converted_path.read_bytes()


def test_converted_notebook_runs_as_tasks(shell):
    cells = read_notebook(
        convert_file(write_notebook(["build_rows = 1", "%%time\nrows = [build_rows]", "print(rows)"]))
    ).get_code_cells()
    assert shell.run_all([cell.source for cell in cells[1:]])[-1].stdout == "[1]\n"
    assert shell.get_states() == {"compute_rows": "ran", "show_rows": "ran"}


def test_convert_overwrites_only_with_force():
    source = write_notebook(["x = [1]"])
    original = source.read_bytes()
    with pytest.raises(NbdagError, match="exists"):
        convert_notebook(source, source)
    assert source.read_bytes() == original
    assert convert_notebook(source, source, force=True).task_count == 1


@pytest.mark.parametrize("command", [read_notebook, lambda path: convert_file(path, "out.py")])
def test_percent_file_over_cell_limit_is_rejected_before_parsing(command, monkeypatch):
    monkeypatch.delattr("jupytext.reads")
    Path("in.py").write_text("# %%\nx = 1\n# %% [markdown]\n" * (MAX_NODES + 1))
    with pytest.raises(NbdagError, match="has 100,001 code cells"):
        command("in.py")


@pytest.mark.parametrize("output_path", ["out.py", "out.txt"])
def test_convert_rejects_different_suffix(output_path):
    with pytest.raises(NbdagError, match="keeps a notebook's format"):
        convert_file(write_notebook(["x = [1]"]), output_path)
