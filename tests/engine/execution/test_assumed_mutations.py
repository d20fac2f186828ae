"""A task is assumed to mutate a costly input that quick tasks built, and is checked if it is slow.

NBDAG_EXAMPLES sets how many notebooks the random test tries.
"""

import os
import random
from pathlib import Path

import click
import pytest

import nbdag
from nbdag.core.requests import RunRequest
from nbdag.documents.resolution import resolve_notebook_scope
from nbdag.engine.execution import assumed_mutations, input_sampling
from nbdag.execute import sampled_snapshots, storage_cost
from nbdag.kernel import session
from nbdag.serialization import sampling, traversal
from tests.support.command_line import write_notebook
from tests.support.random_edits import assert_edited_tasks_match_plain_run

IMPORTS = "import copy, random\nfrom array import array"
POINT = "class Point:\n    def __init__(self, x):\n        self.x = x"
BUILD_ARRAYS = "%%task build\nitems = [array('i', [0, index]) for index in range(300)]"
BUILD_POINTS = "%%task build\nitems = [Point(index) for index in range(300)]"
OTHER = "%%task other\nunused = 0 + 0"


@pytest.fixture(autouse=True)
def assumed_values(monkeypatch, batch_client, quick_tasks):
    """Make 300 objects costly, and a task slow if it binds `slow`. Return the unrecorded inputs."""
    monkeypatch.setattr(sampling, "INSTANCE_SECONDS", 5e-4)
    monkeypatch.setattr(traversal, "TRAVERSED_REFERENCE_SECONDS", 1)
    monkeypatch.setattr("nbdag.execute.run.MIN_GROWTH_SECONDS", 60)  # System load must not decide this.
    for module in (input_sampling, sampled_snapshots):
        monkeypatch.setattr(
            module,
            "justifies_input_fingerprints",
            lambda record, *arguments: (
                "slow" in record.output_digests
                or storage_cost.justifies_input_fingerprints(record, *arguments)
            ),
        )
    values, take_snapshot = [], traversal.take_assumed_mutated_snapshot

    def record_value(sampled, *arguments):
        values.append(sampled.value)
        return take_snapshot(sampled, *arguments)

    monkeypatch.setattr(traversal, "take_assumed_mutated_snapshot", record_value)
    return values


def restart_and_run(shell):
    shell.restart()
    return shell.run_all()


@pytest.mark.parametrize(
    ("cells", "is_assumed"),
    [
        (["%%task use\ntotal = len(copy.copy(items))"], True),
        (["%%task use\nitems[0].reverse()"], True),
        (["%%task use retries=1\nitems[0].reverse()"], False),
        (["%%task use\nwith open('out.bin', 'wb') as file:\n    items[0].tofile(file)"], False),
        (["%%task alias\nfirst = items[0]\nslow = 0", "%%task use\nitems[0].reverse()"], True),
        (["first = items[0]", "%%task use\nitems[0].reverse()"], False),
        (["%%task use\nitems[0].reverse()", "%%task optional when=False\npass"], False),
    ],
)
def test_mutation_is_assumed_only_if_the_input_can_be_rebuilt(shell, assumed_values, cells, is_assumed):
    shell.run_all([IMPORTS, BUILD_ARRAYS, *cells])
    assert (shell.get_states()["use"], bool(assumed_values)) == ("ran", is_assumed)


@pytest.mark.parametrize(
    ("cell", "expression"),
    [
        ("items[0].x = 77", "items[0].x == 77"),
        ("%%task change\nitems[0].x = 77", "items[0].x == 77"),
        ("%%task alias\ntop = items[:3]", "top[0] is items[0]"),
    ],
)
def test_edited_reader_keeps_later_changes_in_an_interactive_session(shell, monkeypatch, cell, expression):
    monkeypatch.setattr(session, "RunRequest", RunRequest)
    shell.run_all([IMPORTS, POINT, BUILD_POINTS, "%%task peek\nprint(len(copy.copy(items)) + 0)", cell])
    shell.run_cell(shell.edit_cell("+ 0", "+ 1"))
    assert shell.evaluate_literal(expression)


@pytest.mark.parametrize("restarts", [False, True])
def test_assumed_mutation_is_applied_once(shell, assumed_values, restarts):
    shell.run_all([IMPORTS, BUILD_ARRAYS, "%%task use\ntotal = sum(item.pop() for item in items) + 0"])
    assert assumed_values
    if restarts:
        restart_and_run(shell)
        assert shell.evaluate_literal("total, items[5].tolist()") == (sum(range(300)), [0])
    shell.run_cell(shell.edit_cell("+ 0", "+ 1"))
    assert shell.evaluate_literal("total, items[5].tolist()") == (sum(range(300)) + 1, [0])


@pytest.mark.parametrize("definition", [f"{POINT}\n", ""], ids=["same cell", "earlier cell"])
@pytest.mark.parametrize(("statement", "expected"), [("copy.copy(items)", 7), ("items[7].x = -1", -1)])
def test_slow_task_is_restored_after_edits_that_keep_its_input(
    shell, assumed_values, definition, statement, expected
):
    shell.run_all(
        [
            IMPORTS if definition else f"{IMPORTS}\n{POINT}",
            BUILD_POINTS.replace("\n", f"\n{definition}"),
            "%%task peek\nprint(len(copy.copy(items)) + 0)",
            f"%%task use\n{statement}\nslow = items[7]",
        ]
    )
    assert len(assumed_values) == 2
    for number, restarts in enumerate([False, True, True]):
        shell.edit_cell(f"+ {number}", f"+ {number + 1}")
        restart_and_run(shell) if restarts else shell.run_all()
        assert shell.get_states()["use"] == "cached"
        assert shell.evaluate_literal("slow.x, slow is items[7], type(slow) is Point") == (
            expected,
            True,
            True,
        )


def test_slow_mutation_is_keyed_by_the_input_from_before_it(shell, assumed_values):
    change = "%%task change\nitems[0].append(5)"
    shell.run_all([IMPORTS, BUILD_ARRAYS, change, "%%task use\nslow = items[0].pop()"])
    assert (len(assumed_values), shell.evaluate_literal("slow")) == (2, 5)
    shell.edit_cell("items[0].append(5)", "pass")
    restart_and_run(shell)
    assert shell.evaluate_literal("slow, items[0].tolist()") == (0, [0])


@pytest.mark.parametrize("header", ["", "%%task other\n"])
def test_replaced_input_is_not_restored_once_it_is_shared(shell, assumed_values, header):
    shell.run_all([IMPORTS, BUILD_ARRAYS, OTHER, "%%task use\nslow = items[7].pop()"])
    assert assumed_values
    shell.cells[2] = f"{header}alias = items[7]"
    for state in ("ran", "cached"):
        restart_and_run(shell)
        assert shell.get_states()["use"] == state
        assert shell.evaluate_literal("alias.tolist(), alias is items[7]") == ([0], True)


def test_accepted_result_does_not_replace_a_shared_input(shell, assumed_values):
    shell.run_all([IMPORTS, BUILD_ARRAYS, OTHER, "%%task use\nslow = items[7].pop()"])
    assert assumed_values
    shell.cells[2] = "%%task other\nalias = items[7]"
    shell.cells[3] += "\npass"
    shell.restart()
    for index in range(3):
        shell.execute(shell.cells[index], f"cell-{index}")
    assert "cannot accept 'use'" in str(shell.execute("%dag accept use"))
    shell.execute(shell.cells[3], "cell-3")
    assert shell.evaluate_literal("alias.tolist(), alias is items[7]") == ([0], True)


def test_replaced_input_can_be_loaded(shell, assumed_values):
    write_notebook("pass")
    nbdag.current().engine.set_scope(resolve_notebook_scope(Path("nb.ipynb")))
    shell.run_all([IMPORTS, BUILD_ARRAYS, "%%task use\nslow = items[7].pop()"])
    assert assumed_values
    assert nbdag.load_result("nb.ipynb", "use", output="items")[7].tolist() == [0]


@pytest.mark.parametrize("expression", ["random.SystemRandom().random()", "random.random()", "time.time()"])
def test_unrepeatable_task_is_not_replayed(shell, assumed_values, expression):
    build = f"%%task build\nitems = [array('d', [{expression}, 0]) for _ in range(300)]"
    shell.run_all([f"{IMPORTS}\nimport time\nrandom.seed()", build, "%%task use\nslow = items[7].pop(0)"])
    assert not assumed_values


@pytest.mark.parametrize("index", [7, -1])
def test_slow_mutation_keeps_the_objects_that_small_variables_share(shell, assumed_values, index):
    build = "%%task build\nitems = [first]\nfor i in range(300):\n    items.append(last := array('i', [i]))"
    use = f"%%task use\nslow = items[{index}].pop()"
    shell.run_all([f"{IMPORTS}\nfirst = array('i')", build, OTHER, use])
    assert assumed_values
    restart_and_run(shell)
    assert shell.get_states()["use"] == "cached"
    assert shell.evaluate_literal(f"items[0] is first, items[-1] is last, len(items[{index}])") == (
        True,
        True,
        0,
    )


def test_replay_leaves_no_trace(shell, assumed_values):
    build = "%%task build\nprint('built')\nitems = [array('d', [random.random()]) for _ in range(300)]"
    use = "%%task use\nslow = random.random() + sum(item.tolist()[0] for item in items)"
    outputs = shell.run_all([f"{IMPORTS}\nrandom.seed(1)", build, OTHER, use, "last = random.random()"])
    generator = random.Random(1)
    *numbers, drawn, last = (generator.random() for _ in range(302))
    assert (len(assumed_values), outputs[3].stdout) == (1, "")
    assert shell.ipython.user_ns["items"] is assumed_values[0]
    assert shell.evaluate_literal("slow, last") == (drawn + sum(numbers), last)
    shell.edit_cell("+ 0", "+ 1")
    restart_and_run(shell)
    assert (shell.get_states()["use"], shell.evaluate_literal("last")) == ("cached", last)


@pytest.mark.parametrize(
    "guard", ["try:\n    items\nexcept NameError:", "if 'items' not in globals():"], ids=["try", "globals"]
)
def test_replay_does_not_see_the_mutated_input(shell, assumed_values, guard):
    build = BUILD_ARRAYS.replace("\n", f"\n{guard}\n    ")
    shell.run_all([IMPORTS, build, "%%task use\nslow = items[7].pop() + 0"])
    assert assumed_values
    shell.run_cell(shell.edit_cell("+ 0", "+ 1"))
    assert shell.evaluate_literal("slow, items[7].tolist()") == (8, [0])


def test_replay_does_not_see_a_later_definition_of_a_builtin(shell, assumed_values):
    build = BUILD_ARRAYS.replace("[0, index]", "[abs(-index)]")
    shell.run_all([IMPORTS, build, "%%task use\nslow = items[7].pop()\nabs = int"])
    assert assumed_values
    shell.edit_cell("abs(-index)", "-index")
    restart_and_run(shell)
    assert shell.evaluate_literal("slow") == -7


@pytest.mark.parametrize("statement", ["del items[-1]", "items = items[:-1]"])
def test_replay_omits_the_tasks_below_the_reader(shell, statement):
    shell.run_all([IMPORTS, POINT, BUILD_POINTS, OTHER, "%%task use\npass", f"%%task later\n{statement}"])
    shell.run_cell(shell.edit_cell("pass", "slow = copy.copy(items)[-1].x"))
    assert shell.evaluate_literal("slow") == 299
    shell.cells[3], shell.cells[5] = f"%%task other\n{statement}", "pass"
    restart_and_run(shell)
    assert shell.evaluate_literal("slow, len(items)") == (298, 299)


def test_task_is_not_replayed_with_an_input_that_the_reader_mutated(shell, assumed_values):
    peek = "%%task peek\ncount = len(items)\nif options['saves']:\n    open('saved.txt', 'w').close()"
    use = "%%task use\noptions['saves'] = True\nslow = len(copy.copy(items))"
    setup = f"{IMPORTS}\noptions = {{'saves': False}}"
    shell.run_all([setup, BUILD_ARRAYS, peek, use])
    assert assumed_values
    assert (shell.evaluate_literal("slow"), Path("saved.txt").exists()) == (300, False)


def test_task_that_defines_a_subclass_is_not_replayed(shell):
    build = BUILD_POINTS.replace("Point", "Child").replace("\n", "\nclass Child(Point):\n    pass\n")
    shell.run_all([IMPORTS, POINT, build, "%%task use\nslow = len(copy.copy(items))"])
    assert shell.evaluate_literal("len(Point.__subclasses__())") == 1


def test_task_that_defines_a_subclass_of_a_library_class_is_not_replayed(shell, monkeypatch):
    names = []
    members = {"__module__": "click", "__init_subclass__": lambda cls: names.append(cls.__name__)}
    monkeypatch.setattr(click, "Plugin", type("Plugin", (), members), raising=False)
    build = BUILD_POINTS.replace("\n", f"\nclass Child(Plugin):\n    pass\n{POINT}\n")
    shell.run_all([f"{IMPORTS}\nfrom click import Plugin", build, "%%task use\nslow = len(copy.copy(items))"])
    assert names == ["Child"]


def test_input_with_a_finalizer_outside_the_sample_is_not_replayed(shell, assumed_values):
    handle = "class Handle:\n    def __del__(self):\n        print('closed')"
    build = f"{BUILD_POINTS}\nitems[1] = Handle()"
    shell.run_all([IMPORTS, POINT, handle, build, "%%task use\nslow = len(copy.copy(items))"])
    assert (shell.get_states()["use"], assumed_values) == ("ran", [])


def test_slow_reader_of_an_awaited_input_is_restored(shell):
    build = BUILD_ARRAYS.replace("\n", "\nawait asyncio.sleep(0)\n")
    shell.run_all([f"{IMPORTS}\nimport asyncio", build, OTHER, "%%task use\nslow = items[7].pop()"])
    shell.edit_cell("+ 0", "+ 1")
    restart_and_run(shell)
    assert (shell.get_states()["use"], shell.evaluate_literal("items[7].tolist()")) == ("cached", [0])


def test_slow_mutation_of_a_class_is_restored(shell, assumed_values):
    use = "%%task use\nslow = copy.copy(items)[0].counts.append(2)"
    shell.run_all([f"{IMPORTS}\n{POINT}\n    counts = []", BUILD_POINTS, OTHER, use])
    assert assumed_values
    shell.edit_cell("+ 0", "+ 1")
    restart_and_run(shell)
    assert (shell.get_states()["use"], shell.evaluate_literal("Point.counts")) == ("cached", [2])


def test_edited_task_that_had_mutated_and_rebound_a_name_is_not_its_own_parent(shell):
    shell.run_all([IMPORTS, BUILD_ARRAYS, "%%task use\nitems = copy.copy(items)"])
    shell.edit_cell("items = copy.copy(items)", "count = len(items)")
    restart_and_run(shell)
    assert shell.evaluate_literal("count") == 300


def test_unseeded_mutation_is_restored(shell, assumed_values):
    shell.run_all([IMPORTS, BUILD_ARRAYS, "%%task use\nrandom.shuffle(items)"])
    assert assumed_values
    expected = shell.evaluate_literal("[item[1] for item in items]")
    restart_and_run(shell)
    assert shell.evaluate_literal("[item[1] for item in items]") == expected


def test_side_effect_is_not_repeated_for_a_later_reader(shell, assumed_values):
    notify = "%%task notify\nos.system(f'echo {len(copy.copy(items))} >> log.txt');"
    readers = [f"%%task read{index}\ncount = len(copy.copy(items)) + {index}" for index in range(2)]
    shell.run_all([f"{IMPORTS}\nimport os", BUILD_ARRAYS, readers[0], notify, readers[1]])
    assert len(assumed_values) == 2
    shell.run_cell(shell.edit_cell("+ 0", "+ 2"))
    shell.run_cell(shell.edit_cell("+ 1", "+ 3"))
    assert (shell.evaluate_literal("count"), Path("log.txt").read_text()) == (303, "300\n")


def test_failed_reader_does_not_block_a_later_reader(shell, assumed_values):
    cells = ["%%task fail\nnext(iter(items)).pop() / 0", "%%task read\ncount = len(items)"]
    shell.write_cells([IMPORTS, BUILD_ARRAYS, *cells])
    for index in range(4):
        shell.run_cell(index)
    assert assumed_values
    assert shell.get_states() == {"build": "ran", "fail": "failed", "read": "ran"}
    shell.run_cell(shell.edit_cell("/ 0", "/ 1"))
    assert shell.evaluate_literal("items[0].tolist()") == [0]


@pytest.mark.parametrize(("expression", "state"), [("item.tolist()", "cached"), ("[item]", "ran")])
def test_slow_task_stores_its_unshared_outputs_if_the_replay_fails(shell, monkeypatch, expression, state):
    monkeypatch.setattr(assumed_mutations, "_execute_cell", lambda *_: 1 / 0)
    use = f"%%task use\nslow = [{expression} for item in items[:9]]"
    shell.run_all([IMPORTS, BUILD_ARRAYS, use, "count = len(slow)"])
    restart_and_run(shell)
    assert shell.get_states()["use"] == state
    assert shell.evaluate_literal("len(slow), slow[1][0] is items[1]") == (9, state == "ran")


STATEMENTS = (
    "count = len(copy.copy(items)) + {number}",
    "total = sum(item.x[-1] for item in copy.copy(items)) + {number}",
    "count = copy.copy(items)[1].x.append({number})",
    "for item in items:\n    item.x[0] += {number}\ndel item",
    "items.append(Point(array('i', [{number}])))",
    "items = items[::-1] + [Point(array('i', [{number}]))]",
    "alias = copy.copy(items)[1 + 0 * {number}]",
    "alias = Point(array('i', [{number}]))",
    "items[2] = alias",
    "alias.x[0] = {number}",
    "last.x[0] = {number}",
    "count = copy.copy(items)[0].counts.append({number})",
)
STATE = """(
    [(item.x.tolist(), item is alias, item is last, type(item) is Point) for item in items[:3] + items[-2:]],
    alias.x.tolist(), last.x.tolist(), count, total, Point.counts,
)"""


@pytest.mark.parametrize("seed", range(int(os.environ.get("NBDAG_EXAMPLES", "12"))))
def test_random_tasks_match_plain_run(shell, seed):
    rng = random.Random(seed)

    def generate_body(number):
        statement = rng.choice(STATEMENTS[: rng.choice([5, None])]).format(number=number)
        return statement + rng.choice(["", "\nslow = 0"])

    definition = f"{POINT}\n    counts = []\nlast = Point(array('i', [0]))\ncount = total = 0"
    creation = "items = [Point(array('i', [index])) for index in range(300)]"
    creation += rng.choice(["", "\nlast = items[-1]", "\nitems[1] = last"])
    setup = [f"{definition}\n{creation}"] if rng.random() < 0.3 else [definition, creation]
    setup = [IMPORTS, *setup, "alias = Point(array('i', [0]))"]
    assert_edited_tasks_match_plain_run(shell, rng, setup, generate_body, STATE)
