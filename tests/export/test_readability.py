"""The names, grouping, comments and imports of a converted and exported notebook."""

import ast
import io
import random
import re
import runpy
import sys
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path

import pandas as pd
import pytest
from IPython.lib.pretty import pretty

from nbdag.export.convert import convert_notebook
from nbdag.export.naming.words import describe_heading
from nbdag.export.write import export_notebook
from nbdag.notebook.files import read_notebook
from tests.export.export_driver import export_cells, run_export, write_notebook

NARRATIVE = "#markdown\nAs we saw above, you might be tempted to do this by hand."
TUTORIAL_CELLS = [
    "#markdown\n<img src='cover.png'>\n\n# Working with Arrays",
    "%matplotlib inline\nimport json\nimport numpy as np\nimport matplotlib.pyplot as plt",
    "#markdown\n## Creating Copies",
    *(NARRATIVE, "x = np.arange(3)", NARRATIVE, "x", "y = x.copy()\ny[0] = 9\ny", "x"),
    "#markdown\n## Example: Array Slicing",
    *(NARRATIVE, "x[1:]", "x[:1]", "x[::-1]", "x[1:2]"),
    "#markdown\n## Charts",
    "plt.plot(x)\nplt.title('Growth of sales (linear)')\nplt.show()",
    "plt.plot(x)\nplt.title('Growth of sales (logarithmic)')\nplt.yscale('symlog')",
]


def export_converted(cells, target):
    convert_notebook(write_notebook(cells, "original.ipynb"), Path("converted.ipynb"))
    export_notebook(read_notebook("converted.ipynb"), Path("export.py"), target)
    return Path("export.py")


def list_function_names(path):
    return [node.name for node in ast.parse(path.read_text()).body if isinstance(node, ast.FunctionDef)]


def test_tutorial_sections_become_functions_named_after_headings():
    output_path = export_converted(TUTORIAL_CELLS, "script")
    assert list_function_names(output_path) == [
        "create_copies",
        "explore_array_slicing",
        "plot_growth_of_sales_linear",
        "plot_growth_of_sales_logarithmic",
    ]
    text = output_path.read_text()
    assert ast.get_docstring(ast.parse(text)).startswith("Working with Arrays\n")
    assert re.findall("tempted|cover.png|%matplotlib|import json", text) == []


@pytest.mark.parametrize("target", ["script", "plain"])
def test_merged_cells_print_each_result(target):
    arrays = ["0, 1, 2", "9, 1, 2", "0, 1, 2", "1, 2", "0", "2, 1, 0", "1"]
    expected_stdout = "".join(f"array([{elements}])\n" for elements in arrays)
    assert run_export(export_converted(TUTORIAL_CELLS, target)) == expected_stdout


def test_names_are_unique_identifiers():
    rng = random.Random(0)
    templates = ["{0} = pd.read_csv('orders.csv')", "{0} = tidy({1})", "plt.hist({0})", "model.fit({0}, {1})"]
    variables = ["x", "X2", "df1", "sales", "données"]
    cells = [rng.choice(templates).format(*rng.sample(variables, 2)) for _ in range(30)]
    source_path = write_notebook(["import pandas as pd\nimport matplotlib.pyplot as plt", *cells])
    assert convert_notebook(source_path, Path("converted.ipynb")).task_count == len(cells)
    sources = [cell.source for cell in read_notebook("converted.ipynb").cells]
    names = set(re.findall(r"# task: (.*)", "\n".join(sources)))
    assert len(names) == len(cells)
    assert [name for name in names if not re.fullmatch(r"[a-z]+(_[a-z\d]+)+", name)] == []


@pytest.mark.parametrize(
    ("heading", "expected_words"),
    [
        ("2. Loading the data", ("load", "data")),
        ("Example: k-Nearest Neighbors", ("", "k_nearest_neighbors")),
        (
            "Using the elbow method to find the optimal number of k-means clusters",
            ("", "elbow_method_to_find_optimal_number"),
        ),
        ("The left_on and right_on Keywords", ("", "left_on_and_right_on_keywords")),
        ("Summary", ("", "")),
        ("'); import os #", ("", "import_os")),
    ],
)
def test_describe_heading_returns_verb_and_noun(heading, expected_words):
    assert describe_heading(heading) == expected_words


MODEL_SETUP_CELL = (
    "import matplotlib.pyplot as plt\nfrom models import fit_all\nX, y = fit_all()\nmodel = Ridge()"
)


@pytest.mark.parametrize(
    ("cell", "expected_name"),
    [
        ("sizes, scores = learning_curve(model, X, y)\nplt.title('degree = 2')", "plot_learning_curve"),
        ("plt.plot(X, model.fit(X, y).predict(X))", "plot_ridge_fit"),
        ("plt.style.use('bmh')\nplt.hist(randn(9), sharex=True)", "plot_histogram"),
        ("plt.scatter(X, y)\nplt.xlabel('Feature 1')\nplt.ylabel('Feature 2')", "plot_scatter"),
        ("plt.plot(X, y)\nplt.xlabel('Epoch')\nplt.ylabel('Loss')", "plot_loss_vs_epoch"),
        ("model.fit(X)\nr2_score(y, y)", "train_and_evaluate_ridge"),
        ("accuracy_score(y, y)", "compute_accuracy_score"),
        ("metrics = [r2_score(y, y)]\ndump(metrics, 'a.json')", "save_metrics"),
        ("shops = read_csv('a.csv')\nsales = read_csv('b.csv')", "load_shops_and_sales"),
        ("residuals = subtract(y, X)", "compute_residuals"),
        ("X.close()", "analyze_validation_curves"),
    ],
)
def test_name_follows_code_and_not_shared_heading(cell, expected_name):
    cells = [MODEL_SETUP_CELL, "#markdown\n## Validation Curves", cell, "print(1)"]
    convert_notebook(write_notebook(cells), Path("converted.ipynb"))
    assert read_notebook("converted.ipynb").cells[-2].source == f"# task: {expected_name}\n{cell}"


def test_cells_without_heading_are_grouped_by_topic():
    tuple_cells = [f"pair = ({number}, 1)\npair" for number in range(4)]
    dict_cells = [f"prices = {{'tea': {number}}}\nprices" for number in range(4)]
    assert list_function_names(export_cells([*tuple_cells, *dict_cells, *tuple_cells])) == [
        "explore_tuples",
        "explore_dicts",
        "explore_tuples_2",
    ]


@pytest.mark.parametrize(
    ("cells", "expected_globals"),
    [
        (["c = 1", "c = 8; d = 4\nprint(c > d)"], set()),
        (["c = 1", "c = 8; d = 4"], set()),
        (["c = 8; d = 4", "print(c > d)"], {"c", "d"}),
        (["LIMIT = 8\nd = 4\nprint(LIMIT > d)"], {"LIMIT"}),
        (["c = 8\nd = c + 1\nprint(d)", "def get_limit():\n    return d"], {"c", "d"}),
    ],
)
def test_only_constants_become_module_globals(cells, expected_globals):
    assert runpy.run_path(str(export_cells(cells))).keys() & {"c", "d", "LIMIT"} == expected_globals


@pytest.mark.parametrize("target", ["script", "plain"])
def test_seed_is_set_by_each_run_and_not_by_import(target):
    output_path = export_cells(
        ["import random\nrandom.seed(7)", "%%task draw\nprint(random.random())"], target
    )
    state = random.getstate()
    module = runpy.run_path(str(output_path))
    assert random.getstate() == state
    with redirect_stdout(io.StringIO()) as stdout:
        module["dag"].run("draw") if target == "script" else module["main"]()
    random.setstate(state)
    assert stdout.getvalue() == f"{random.Random(7).random()}\n"


def test_word_make_in_a_title_does_not_keep_an_import_in_its_function():
    text = export_cells(
        ["print('Time to make a prediction')", "import numpy as np\nprint(np.pi)"]
    ).read_text()
    assert "\nimport numpy as np\n" in text


def test_short_description_becomes_wrapped_docstring():
    text = export_cells(["x = [1]", "#markdown\n" + "word " * 40, "%%task show\nprint(x)"]).read_text()
    assert text.count("word") == 40
    assert max(map(len, text.splitlines())) <= 88


def test_setup_function_is_named_for_setup():
    cell = "import logging\nimport matplotlib.pyplot as plt\nlog = logging.getLogger()\nplt.style.use('bmh')"
    output_path = export_cells([cell])
    assert list_function_names(output_path) == ["configure_matplotlib"]
    assert "captures_figures" not in output_path.read_text()


@pytest.mark.parametrize(
    ("later_cell", "is_hoisted"),
    [("print(len(RATES))", True), ("RATES['b'] = 2", False), ("alias = RATES", False)],
)
def test_lookup_table_is_hoisted_unless_it_can_change(later_cell, is_hoisted):
    cells = ["RATES = {'a': 1}\ndef get_rate(key):\n    return RATES[key]", later_cell, "get_rate('a')"]
    output_path = export_cells(cells, "plain")
    assert ("get_rate" in list_function_names(output_path)) == is_hoisted
    assert run_export(output_path).endswith("1\n")


@pytest.mark.parametrize(
    ("expression", "has_formatter"),
    [("frame.head()", False), ("frame['a'] * 2", False), ("frame.to_dict()", True)],
)
def test_plain_export_looks_for_ipython_only_for_containers(expression, has_formatter):
    output_path = export_cells(
        ["import pandas as pd", "frame = pd.DataFrame({'a': [1]})", expression], "plain"
    )
    assert ("IPython" in output_path.read_text()) == has_formatter
    assert run_export(output_path).count("1" if "*" not in expression else "2") == 1


@pytest.mark.parametrize(
    "expression", ["{'b': list(range(40)), 'a': {2, 1}}", "[int]", "Counter('abb')", "(n for n in 'ab')"]
)
def test_plain_export_prints_as_ipython_does_and_runs_without_it(expression, monkeypatch):
    output_path = export_cells(["from collections import Counter", expression], "plain")
    value = eval(expression, {"Counter": Counter})
    assert run_export(output_path).partition(" at 0x")[0].strip() == pretty(value).partition(" at 0x")[0]
    monkeypatch.setitem(sys.modules, "IPython.lib.pretty", None)
    assert run_export(output_path)[:10] == f"{value!r}\n"[:10]


@pytest.mark.parametrize("target", ["script", "plain"])
def test_categories_are_printed_on_one_line(target):
    cells = ["import pandas as pd", "pd.cut(pd.Series(range(99)) / 7, 6).head(1)"]
    assert run_export(export_cells(cells, target)).splitlines()[-1].startswith("Categories (6,")


@pytest.mark.parametrize("target", ["script", "plain"])
def test_import_changes_no_library_setting(target):
    cells = [
        "import pandas as pd\npd.set_option('display.max_rows', 7)",
        "%%task show\nprint(pd.options.display.max_rows)",
    ]
    output_path = export_cells(cells, target)
    with pd.option_context("display.max_rows", 60, "display.max_columns", 0):
        runpy.run_path(str(output_path))
        assert (pd.options.display.max_rows, pd.options.display.max_columns) == (60, 0)
        assert run_export(output_path) == "7\n"


@pytest.mark.parametrize("target", ["script", "plain"])
def test_class_that_evaluates_strings_stays_at_module_level(target):
    cells = [
        "class display:\n    def __init__(self, code):\n        self.code = code\n"
        "    def __repr__(self):\n        return repr(eval(self.code))",
        "%%task first\nrows = [1]\ndisplay('rows')",
        "%%task second\nrows = [*rows, 2]\ndisplay('len(rows)')",
    ]
    output_path = export_cells(cells, target)
    assert "\nclass display:" in output_path.read_text()
    assert re.findall(r"share\(globals|_body\(", output_path.read_text()) == []
    assert [run_export(output_path), run_export(output_path)] == ["[1]\n2\n"] * 2


def test_unused_variable_gets_underscore_and_its_arguments_stay_aligned():
    text = export_cells(["import math", "size = max(1,\n           2)  \nprint(math.pi)"]).read_text()
    assert "    _size = max(1,\n                2)\n" in text


def test_embedded_definitions_have_no_numbered_names():
    cells = [
        "from typing import Counter\nimport matplotlib.pyplot as plt\ndef collect_figures():\n    return 1",
        "plt.plot([collect_figures()])\nplt.show()",
        "Counter('a')",
    ]
    output_path = export_cells(cells, "plain")
    assert re.findall(r"[a-z]_\d", output_path.read_text()) == []
    assert run_export(output_path) == "Counter({'a': 1})\n"
