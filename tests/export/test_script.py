"""The generated source and the command line of `script` and `plain` exports."""

import json
import runpy
from pathlib import Path

import pytest

from tests.export.export_driver import export_cells, run_export, run_python

SALES_NOTEBOOK = """
    #markdown
    # Sales
    ---
    #tag parameters
    rate = 2  # euros for each
    region = "north"
    names = ["a"]
    dry = False
    total = rate * 10
    ---
    #markdown
    Read the orders.
    %%task load
    import statistics
    # Two is enough.
    orders = [1, 3]
    %%task price
    orders = [rate * order for order in orders]  # in euros
    statistics.mean(orders)
    %%task report
    print(price, region, names, dry, total)
"""
parametrize_target = pytest.mark.parametrize("target", ["script", "plain"])


def test_task_function_keeps_comments_and_markdown():
    text = export_cells(SALES_NOTEBOOK).read_text()
    assert '"""Sales\n' in text
    assert "\nimport statistics\n" in text
    assert "    # euros for each\n" in text
    assert (
        '@dag.task(outputs=("orders",))\n'
        "def load():\n"
        '    """Read the orders."""\n'
        "    # Two is enough.\n"
        "    orders = [1, 3]\n"
        "    return orders\n"
    ) in text
    assert (
        "def price(orders, rate):\n"
        "    orders = [rate * order for order in orders]  # in euros\n"
        "    return statistics.mean(orders)\n"
    ) in text


def test_imports_are_hoisted_above_plot_style():
    text = export_cells(
        "import matplotlib.pyplot as plt\nplt.style.use('bmh')\n---\nimport numpy\nnumpy.e"
    ).read_text()
    assert text.index("import numpy") < text.index("plt.style")


def test_trailing_semicolons_are_removed():
    assert ";" not in export_cells("%%task quiet\nprint(1);\nprint(2) ;  # two\nlen([]);").read_text()


@parametrize_target
def test_import_runs_no_task_and_exposes_functions(target, capsys):
    module = runpy.run_path(str(export_cells(SALES_NOTEBOOK, target)))
    assert module["price"](orders=[5], rate=3) == 15
    assert capsys.readouterr().out == ""


@parametrize_target
def test_parameters_are_flags(target):
    output_path = export_cells(SALES_NOTEBOOK, target)
    flags = ["-p", "rate", "3", "--region", "007", "--names", '["b", "c"]', "--dry"]
    # As in papermill, `total` is computed from the default `rate`.
    assert run_python(output_path, *flags).stdout == "6 007 ['b', 'c'] True 20\n"
    unknown = run_python(output_path, "-p", "rat", "3")
    assert (unknown.returncode, "no parameter 'rat'" in unknown.stderr) == (2, True)


@parametrize_target
def test_computed_parameter_can_be_overridden(target):
    assert run_export(export_cells(SALES_NOTEBOOK, target), total=1) == "4 north ['a'] False 1\n"


@parametrize_target
def test_logical_date_defaults_to_current_time(target):
    output_path = export_cells(
        "%%task day\nprint(logical_date.year > 2020, logical_date.utcoffset() is None)", target
    )
    assert run_python(output_path).stdout == "True False\n"
    assert run_python(output_path, "--logical-date", "2001-02-03").stdout == "False False\n"


def test_script_reuses_tasks_independent_of_changed_parameter():
    output_path = export_cells(SALES_NOTEBOOK)
    run_python(output_path)
    tasks = json.loads(run_python(output_path, "--json", "--region", "south").stdout)["tasks"]
    assert [tasks[name]["state"] for name in ("load", "price", "report")] == ["cached", "cached", "ran"]


def test_parallel_tasks_and_maps_still_run_in_workers():
    text = """
        import os
        one_item = [1]
        %%task one parallel
        os.getpid()
        %%task each map=n:one_item
        os.getpid()
        %%task show
        print(os.getpid() in (one, *each))
    """
    assert run_python(export_cells(text)).stdout == "False\n"


def test_plain_cell_secret_is_not_stored(nbdag_home, monkeypatch):
    monkeypatch.setenv("EXPORT_TOKEN", "s3cr3t-t0k3n")
    output_path = export_cells(
        "import os\ntoken = os.environ['EXPORT_TOKEN']\n%%task size\nprint(len(token))"
    )
    assert run_python(output_path).stdout == "12\n"
    stored = [path.read_bytes() for path in nbdag_home.rglob("*") if path.is_file()]
    assert stored
    assert not any(b"s3cr3t-t0k3n" in data for data in stored)


@parametrize_target
@pytest.mark.parametrize("module_directory", ["", "lib"])
def test_export_resolves_modules_and_files_from_notebook_directory(target, module_directory):
    Path(module_directory).mkdir(exist_ok=True)
    Path(module_directory, "helper.py").write_text("SUFFIX = '!'")
    Path("data.txt").write_text("found")
    setup = "import sys\nsys.path.append('lib')\n" if module_directory else ""
    text = f"{setup}import helper\n%%task show\nprint(open('data.txt').read() + helper.SUFFIX)"
    output_path = export_cells(text, target, "far/away/pipeline.py").resolve()
    assert run_python(output_path, cwd=output_path.parent).stdout == "found!\n"


@parametrize_target
def test_wide_dataframe_prints_all_columns(target):
    text = "import pandas as pd\n%%task show\nprint(pd.DataFrame({f'column_{n}': [1] for n in range(15)}))"
    assert run_python(export_cells(text, target)).stdout.count("column_") == 15


def test_plain_task_times_out():
    completed = run_python(export_cells("import time\n%%task wait timeout=0.1s\ntime.sleep(60)", "plain"))
    assert (completed.returncode, "TimeoutError: wait took more than 0.1 s" in completed.stderr) == (1, True)
