"""A task that uses a figure, an open file or a costly value is restored after the same execution sequence."""

import threading
from pathlib import Path

import matplotlib.figure  # noqa: F401 (a restart in this process does not repeat a first import)
import pytest

pytestmark = pytest.mark.usefixtures("quick_tasks")

FIGURE_NOTEBOOK = """
    %%task create
    from matplotlib.figure import Figure
    figure = Figure()
    %%task split
    left, right = figure.subplots(1, 2)
    %%task name_left
    left.set_title("first");
    %%task name_right
    right.set_title("second");
    %%task count
    print(len(figure.axes))
    """
FILE_NOTEBOOK = """
    %%task start
    file = open("lines.txt")
    %%task header
    print(file.readline())
    """
TITLES = "[axes.get_title() for axes in figure.axes]"


def restart_and_run(shell):
    shell.restart()
    return shell.run_all()


def test_figure_tasks_are_restored(shell):
    shell.run_all(FIGURE_NOTEBOOK)
    assert restart_and_run(shell)[-1].stdout == "2\n"
    assert set(shell.get_states().values()) == {"cached"}


@pytest.mark.parametrize("header", ["", "%%task read\n"])
@pytest.mark.parametrize("expression", [TITLES, "[axes.get_title() for axes in left.figure.axes]"])
def test_new_reader_finds_every_mutation_of_figure(shell, header, expression):
    shell.run_all(FIGURE_NOTEBOOK)
    restart_and_run(shell)
    assert shell.execute(f"{header}print({expression})", "reader").stdout == "['first', 'second']\n"
    assert shell.evaluate_literal("figure.axes == [left, right]")
    assert shell.get_states()["name_left"] == "ran"


def test_edit_of_figure_task_runs_on_mutated_figure(shell):
    shell.run_all(f"{FIGURE_NOTEBOOK}%%task show\n    print({TITLES})")
    shell.edit_cell('"second"', '"edited"')
    assert restart_and_run(shell)[-1].stdout == "['first', 'edited']\n"


def test_plain_cell_between_tasks_prevents_reuse(shell):
    Path("title.txt").write_text("first")
    shell.run_all(
        f"""{FIGURE_NOTEBOOK}---
    left.set_title(open("title.txt").read());
    %%task show
    print({TITLES})"""
    )
    Path("title.txt").write_text("changed")
    assert restart_and_run(shell)[-1].stdout == "['changed', 'second']\n"


def test_mutation_of_object_that_figure_shares_is_repeated(shell):
    shell.run_all("""
        %%task create
        from matplotlib.colors import Normalize
        from matplotlib.figure import Figure
        norm = Normalize(0, 1)
        image = Figure().subplots().imshow([[0, 1]], norm=norm)
        %%task rescale
        image.set_clim(0, 5)
        """)
    restart_and_run(shell)
    assert shell.evaluate_literal("float(norm.vmax)") == 5


def test_reader_of_open_file_is_restored_and_position_is_recomputed(shell):
    Path("lines.txt").write_text("a\nb\n")
    shell.run_all(FILE_NOTEBOOK)
    assert restart_and_run(shell)[-1].stdout == "a\n\n"
    assert shell.get_states() == {"start": "cached", "header": "cached"}
    assert shell.evaluate_literal("file.readline(), file.close()") == ("b\n", None)


def test_edit_of_open_file_between_tasks_is_seen(shell):
    Path("lines.txt").write_text("a\nb\n")
    shell.run_all(FILE_NOTEBOOK)
    shell.restart()
    shell.run_cell("start")
    Path("lines.txt").write_text("edited\n")
    assert shell.run_cell("header").stdout == "edited\n\n"


def test_writer_to_open_file_runs(shell):
    shell.run_all("""
        %%task start
        file = open("log.txt", "w")
        %%task write
        print("entry", file=file, flush=True)
        """)
    restart_and_run(shell)
    assert shell.get_states()["write"] == "ran"


def test_quick_reader_of_costly_value_is_restored_and_keeps_aliases(shell):
    shell.run_all("""
        %%task build
        rows = [{"id": index} for index in range(200_000)]
        %%task select
        first = rows[0]
        len(rows)
        """)
    assert restart_and_run(shell)[-1].displays == ["200000"]
    assert shell.get_states() == {"build": "cached", "select": "cached"}, shell.get_reason("select")
    assert shell.evaluate_literal("first is rows[0]")


BUILD_ROWS = """
    %%task build
    import collections
    rows = [{"id": index} for index in range(200_000)]
    rows[1] = collections.defaultdict(int)
    """
TOTAL_ROWS = """%%task total
    print(sum(row["id"] for row in rows))
    """


@pytest.fixture
def slow_type_check(monkeypatch):
    monkeypatch.setattr("nbdag.execute.storage_cost.TYPE_CHECK_SECONDS", 1)


@pytest.mark.usefixtures("slow_type_check")
@pytest.mark.parametrize("header", ["", "%%task read\n"])
def test_quick_reader_of_unshared_value_is_assumed_to_mutate_it(shell, monkeypatch, header):
    monkeypatch.delattr("nbdag.serialization.traversal.TypeTraversal")
    shell.run_all(f"{BUILD_ROWS}{TOTAL_ROWS}%%task count\n    print(len(rows))")
    assert restart_and_run(shell)[-1].stdout == "200000\n"
    assert set(shell.get_states().values()) == {"cached"}
    assert shell.execute(f"{header}print(dict(rows[1]))", "reader").stdout == "{'id': 0}\n"


@pytest.mark.usefixtures("slow_type_check")
def test_quick_reader_needs_no_type_check_if_only_passive_data_is_shared(shell, monkeypatch):
    monkeypatch.delattr("nbdag.serialization.traversal.TypeTraversal")
    shell.run_all(f"\n    %%task start\n    first = {{'id': 5}}{BUILD_ROWS}rows[0] = first\n    {TOTAL_ROWS}")
    restart_and_run(shell)
    assert set(shell.get_states().values()) == {"cached"}
    assert shell.evaluate_literal("rows[0] is first, dict(rows[1])") == (True, {"id": 0})


@pytest.mark.usefixtures("slow_type_check")
@pytest.mark.parametrize(("row", "state"), [("dict(id=0)", "ran"), ("collections.defaultdict(int)", "stale")])
def test_other_reader_goes_stale_only_if_it_may_have_mutated_the_input(shell, row, state):
    build = BUILD_ROWS.replace("collections.defaultdict(int)", row)
    shell.run_all(f"{build}%%task count\n    print(len(rows))\n    {TOTAL_ROWS}")
    shell.edit_cell("len(rows)", "len(rows) + 1")
    assert shell.run_cell("count").stdout == "200001\n"
    assert shell.get_states() == {"build": "ran", "count": "ran", "total": state}


@pytest.mark.parametrize("seconds", [0, 1], ids=["checked", "assumed"])
@pytest.mark.parametrize(
    "notebook",
    [
        f"{BUILD_ROWS}alias = rows[1]\n    ",
        f"{BUILD_ROWS}%%task select\n    alias = rows[1]\n    ",
        f"{BUILD_ROWS}---\n    alias = rows[1]\n    ",
        f"\n    %%task start\n    from collections import defaultdict\n    alias = defaultdict(int)"
        f"{BUILD_ROWS}rows[1] = alias\n    ",
        f"\n    %%task start\n    alias = {{}}{BUILD_ROWS}%%task replace\n    rows[1] = alias\n"
        "    %%task fill\n    rows[1]['id'] = 0\n    ",
    ],
    ids=["output", "reader", "plain cell", "input", "mutation"],
)
def test_mutation_of_shared_object_in_costly_value_is_repeated(shell, monkeypatch, notebook, seconds):
    monkeypatch.setattr("nbdag.execute.storage_cost.TYPE_CHECK_SECONDS", seconds)
    shell.run_all(notebook + TOTAL_ROWS)
    restart_and_run(shell)
    assert shell.evaluate_literal("dict(alias)") == {"id": 0}


@pytest.mark.usefixtures("slow_type_check")
@pytest.mark.parametrize("reader", ["print(sum(row['id'] for row in rows))", "rows[1]['id']; rows.reverse()"])
def test_mutation_of_class_that_sample_misses_is_repeated(shell, reader):
    shell.run_all(f"""
        %%task define
        class Row:
            read_count = 0
            def __getitem__(self, key):
                type(self).read_count += 1
                return 0
        %%task build
        rows = [{{"id": index}} for index in range(200_000)]
        rows[1] = Row()
        %%task read
        {reader}
        """)
    restart_and_run(shell)
    assert shell.evaluate_literal("Row.read_count") == 1


@pytest.mark.parametrize(
    ("mutation", "expected_id"),
    [("rows.reverse()", 199_999), ("for row in rows:\n        row['id'] += 1", 1)],
    ids=["container", "items"],
)
def test_quick_mutation_of_unshared_value_is_restored_and_repeated_for_reader(shell, mutation, expected_id):
    shell.run_all(f"{BUILD_ROWS}%%task mutate\n    {mutation}")
    restart_and_run(shell)
    assert shell.get_states() == {"build": "cached", "mutate": "cached"}
    assert shell.evaluate_literal("rows[0]['id']") == expected_id
    shell.run_cell("mutate")
    assert shell.evaluate_literal("rows[0]['id']") == expected_id


@pytest.mark.usefixtures("batch_client")
def test_earlier_reader_sees_value_from_before_assumed_mutation(shell, monkeypatch):
    with monkeypatch.context() as patches:
        patches.setattr("nbdag.execute.storage_cost.TYPE_CHECK_SECONDS", 1)
        patches.delattr("nbdag.serialization.traversal.Traversal")
        shell.run_all(f"{BUILD_ROWS}{TOTAL_ROWS}%%task mutate\n    for row in rows:\n        row['id'] += 1")
    assert set(shell.get_states().values()) == {"ran"}
    shell.edit_cell('row["id"] for', '2 * row["id"] for')
    assert shell.run_cell("total").stdout == f"{2 * (sum(range(200_000)) - 1)}\n"
    for _ in range(2):
        shell.run_cell("mutate")
        assert shell.evaluate_literal("rows[0], row is rows[-1]") == ({"id": 1}, True)


def test_mutation_is_reverted_if_file_of_costly_value_was_overwritten(shell):
    Path("start.txt").write_text("1")
    shell.run_all("""
        %%task build
        from pathlib import Path
        start = int(Path("start.txt").read_text())
        rows = [{"id": start} for _ in range(200_000)]
        %%task overwrite
        Path("start.txt").write_text("7");
        %%task mutate
        for row in rows:
            row["id"] += 1
        """)
    shell.edit_cell("+= 1", "+= 2")
    shell.run_cell("mutate")
    assert shell.evaluate_literal("rows[0]") == {"id": 3}


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("mutation", ['rows[1]["id"] += 1', 'for row in rows: row["id"] += 1'])
def test_mutation_of_default_argument_in_costly_value_is_applied_once(shell, mutation, restarts):
    shell.run_all(f"""
        %%task define
        def get_default(row={{"id": 0}}):
            return row
        %%task build
        rows = [{{"id": index}} for index in range(200_000)]
        rows[1] = get_default()
        %%task mutate
        {mutation}
        """)
    if restarts:
        restart_and_run(shell)
    else:
        shell.run_cell("mutate")
    assert shell.evaluate_literal("get_default()") == {"id": 1}


@pytest.mark.parametrize("rare_row", ["collections.defaultdict(int)", "CountingRow()"])
def test_mutation_of_object_that_sample_misses_is_repeated(shell, rare_row):
    shell.run_all(f"""
        %%task build
        import collections
        class CountingRow(dict):
            def __getitem__(self, key):
                return self.setdefault(key, 0)
        rows = [{{"id": index}} for index in range(200_000)]
        rows[1] = {rare_row}
        %%task total
        print(sum(row["id"] for row in rows))
        """)
    restart_and_run(shell)
    assert shell.evaluate_literal("dict(rows[1])") == {"id": 0}


def test_result_after_callback_on_other_thread_is_not_reused(shell):
    shell.write_cells(FIGURE_NOTEBOOK)
    for index in range(4):
        shell.run_cell(index)
    # A comm triggers this event before its callback, and JupyterLab sends comm messages to a subshell.
    thread = threading.Thread(target=shell.ipython.events.trigger, args=["pre_execute"])
    thread.start()
    thread.join()
    shell.ipython.user_ns["left"].remove()
    assert shell.run_cell("count").stdout == "1\n"
    assert restart_and_run(shell)[-1].stdout == "2\n"


@pytest.mark.parametrize("header", ["", "%%task read\n"])
@pytest.mark.parametrize("expression", ["__", "Out[2]", "_2"])
def test_output_history_recomputes_deferred_result(shell, header, expression):
    shell.run_all("""
        %%task create
        from matplotlib.figure import Figure
        figure = Figure()
        %%task split
        figure.subplots()
        %%task constant
        7
        """)
    restart_and_run(shell)
    output = shell.execute(f"{header}print({expression} is figure.axes[0], _)", "reader")
    assert output.stdout == "True 7\n"


def test_recomputing_output_for_task_repeats_earlier_mutations_and_aliases(shell):
    shell.run_all("""
        %%task build
        settings = {"sizes": [1]}
        sizes = settings["sizes"]
        rows = [{"id": index} for index in range(200_000)]
        %%task extend
        sizes.append(2)
        %%task hold
        holder = [settings]
        %%task count
        print(len(rows))
        """)
    shell.edit_cell("len(rows)", "len(rows) + 1")
    restart_and_run(shell)
    assert shell.evaluate_literal("settings, holder[0] is settings") == ({"sizes": [1, 2]}, True)


@pytest.mark.parametrize("statement", ["path.write_text('other')", "path.unlink()"])
def test_costly_value_is_not_deferred_if_later_cell_changes_its_file(shell, statement):
    shell.run_all(f"""
        import pathlib
        path = pathlib.Path("download.txt")
        path.write_text("name")
        %%task build
        name = path.read_text()
        rows = [{{name: index}} for index in range(200_000)]
        ---
        {statement}
        """)
    for _ in range(2):
        restart_and_run(shell)
        assert shell.evaluate_literal("rows[0]") == {"name": 0}
