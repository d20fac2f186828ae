"""An export saves each figure that the notebook shows."""

import shutil
from pathlib import Path

import pytest

from nbdag.export.convert import convert_notebook
from nbdag.export.write import export_notebook
from nbdag.notebook.files import read_notebook
from tests.export.export_driver import export_cells, run_export, run_python, write_notebook

FIGURE_CELLS = [
    "import matplotlib.pyplot as plt\ndef draw(rows):\n    plt.plot(rows)\n    plt.show()",
    "%%task single\nplt.figure(figsize=(1, 1))\nplt.plot([1])\nplt.show()",
    "%%task repeated\nfor size in (1, 2):\n    draw([size])",
    "%%task create\nfigure, axes = plt.subplots(figsize=(1, 1))\naxes.plot([1])",
    "%%task change\naxes.set_title('changed')\nfigure",
    "plt.close('all')",
]


def list_figure_names():
    return sorted(path.stem for path in Path("notebook_figures").glob("*.png"))


@pytest.mark.parametrize("target", ["script", "plain"])
def test_each_shown_figure_is_saved(target):
    output_path = export_cells(FIGURE_CELLS, target)
    for _ in range(2):  # The second run of a script finds stored results, but no files.
        assert run_export(output_path) == ""
        assert list_figure_names() == ["change-1", "create-1", "repeated-1", "repeated-2", "single-1"]
        shutil.rmtree("notebook_figures")
    assert "show()" not in output_path.read_text()


@pytest.mark.parametrize("target", ["script", "plain"])
def test_each_map_item_saves_its_own_figure(target):
    cells = [
        "import matplotlib.pyplot as plt\nshops = ['north', '../south']",
        "%%task chart map=shop:shops\nplt.figure(figsize=(1, 1)).gca().set_title(shop)\nplt.show()",
    ]
    completed = run_python(export_cells(cells, target))
    assert completed.returncode == 0, completed.stderr
    assert len(list_figure_names()) == 2
    assert "chart-north-1" in list_figure_names()


@pytest.mark.parametrize("target", ["script", "plain"])
def test_figure_is_saved_after_later_task_draws_on_it(target):
    cells = [
        "import matplotlib.pyplot as plt",
        "%%task create\nfigure, grid = plt.subplots(2, figsize=(1, 1))",
        "%%task fill\nfor index in range(2):\n    grid[index].plot([1, 2])",
    ]
    run_export(export_cells(cells, target))
    assert list_figure_names() == ["create-1", "fill-1"]
    assert len({path.read_bytes() for path in Path("notebook_figures").iterdir()}) == 2


@pytest.mark.parametrize(
    ("last_cell", "expected_names"),
    [
        ("axes.hist([1])", ["plot_histogram-1"]),
        ("axes.grid()\nplt.hist([1])", ["create_figure-1", "plot_histogram-1", "plot_histogram-2"]),
    ],
)
def test_converted_cells_that_build_one_figure_share_a_function(last_cell, expected_names):
    cells = [
        "import matplotlib.pyplot as plt",
        "figure = plt.figure()",
        "axes = figure.add_subplot()",
        last_cell,
    ]
    convert_notebook(path := write_notebook(cells), path, force=True)
    export_notebook(read_notebook(path), Path("export.py"), "plain")
    run_export(Path("export.py"))
    assert list_figure_names() == expected_names


def test_result_of_variable_named_after_plotting_is_printed():
    assert run_export(export_cells(["plot_rows = [1, 1]", "plot_rows.count(1)"], "plain")) == "2\n"
