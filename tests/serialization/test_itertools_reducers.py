"""A stored `itertools` iterator yields the items that the original had left."""

import io
import itertools
import operator
import pickle

import pytest

import nbdag
from nbdag.api import scheduled_process
from nbdag.render.reasons import format_reason
from nbdag.serialization.fingerprint_pickler import compute_snapshot
from nbdag.serialization.itertools_reducers import LAYOUTS
from tests.observe.differential import DifferentialCase, assert_matches_plain_python, parametrize_cases
from tests.support.sample_values import compute_fingerprint, round_trip_value

EXPRESSIONS = [
    "accumulate([1, 2, 3])",
    "accumulate([2, 3, 4], operator.mul, initial=5)",
    "batched('abcde', 2)",
    "batched('abcd', 2, strict=True)",
    "chain('ab', [], [1, 2])",
    "chain.from_iterable([[1], [2, 3]])",
    "combinations('abcd', 2)",
    "combinations('ab', 0)",
    "combinations_with_replacement('abc', 2)",
    "compress('abcd', [1, 0, 1, 1])",
    "count()",
    "count(0.5, 0.25)",
    "count(2**63 - 3)",
    "count(5, -2)",
    "cycle('abc')",
    "cycle([])",
    "dropwhile(bool, [1, 0, 2, 0, 3])",
    "filterfalse(None, [0, 1, '', 2, ()])",
    "islice(count(), 2, 11, 3)",
    "islice('abcdef', 1, None, 2)",
    "pairwise('abcd')",
    "permutations('abc')",
    "product('ab', [1, 2])",
    "product('ab', repeat=2)",
    "repeat('a')",
    "repeat('a', 3)",
    "starmap(pow, [(2, 3), (3, 2)])",
    "takewhile(bool, [1, 2, 0, 3])",
    "zip_longest('a', 'abcd', 'ab', fillvalue='-')",
]


def build_iterator(expression, consumed_count):
    iterator = eval(expression, vars(itertools) | {"operator": operator})
    take_items(iterator, consumed_count)
    return iterator


def take_items(iterator, item_count=12):
    return list(itertools.islice(iterator, item_count))


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_restored_iterator_resumes_at_every_position(expression):
    remaining_by_fingerprint = {}
    for consumed_count in range(9):
        expected = take_items(build_iterator(expression, consumed_count))
        original = build_iterator(expression, consumed_count)
        assert remaining_by_fingerprint.setdefault(compute_fingerprint(original), expected) == expected
        restored = round_trip_value(original)
        assert type(restored) is type(original)
        assert take_items(round_trip_value(restored)) == expected
        assert take_items(restored) == expected
        assert take_items(original) == expected


def test_every_public_iterator_type_has_a_layout():
    public = {value for name, value in vars(itertools).items() if isinstance(value, type) and name[0] != "_"}
    assert public <= LAYOUTS.keys()


def test_restored_iterator_shares_its_source():
    source = iter([1, 2, 3])
    source, sliced = round_trip_value((source, itertools.islice(source, 2)))
    assert (next(source), list(sliced)) == (1, [2, 3])


def test_restored_batched_stays_strict():
    with pytest.raises(ValueError, match="incomplete batch"):
        list(round_trip_value(itertools.batched("abc", 2, strict=True)))


def test_groupby_is_restored_before_and_after_a_loop():
    groups = itertools.groupby("aAb", str.lower)
    assert [(key, list(group)) for key, group in round_trip_value(groups)] == [
        ("a", ["a", "A"]),
        ("b", ["b"]),
    ]
    *_, (_, last_group) = groups
    assert [list(iterator) for iterator in round_trip_value((groups, last_group))] == [[], []]


@pytest.mark.parametrize(
    ("expression", "consumed_count", "expected_reason"),
    [
        ("groupby('aab')", 1, "a partly consumed itertools.groupby"),
        ("next(groupby('aab'))[1]", 0, "the current group of an itertools.groupby"),
        ("product('aab')", 1, "a partly consumed itertools.product of repeated items"),
        ("tee('ab')[0]", 0, "a itertools._tee"),
    ],
)
def test_unrestorable_iterator_is_rejected_with_cause(expression, consumed_count, expected_reason):
    snapshot = compute_snapshot(build_iterator(expression, consumed_count), None)
    assert format_reason(snapshot.unpicklable_reason) == expected_reason


TRIALS = {
    "created by the task": DifferentialCase(
        "colors = itertools.cycle('rgb'); used = [next(colors) for _ in range(<N>)]",
        preceding_cells="import itertools",
        following_cell="out = used, next(colors)",
        notebook_only=True,
    ),
    "held by a figure": DifferentialCase(
        "figure = Figure(); figure.ids = itertools.count(<N>)",
        preceding_cells="import itertools; from matplotlib.figure import Figure",
        following_cell="out = next(figure.ids)",
        notebook_only=True,
    ),
}


@parametrize_cases(TRIALS)
def test_task_with_an_iterator_is_reused(case, run_source):
    assert_matches_plain_python(case, run_source)


@pytest.mark.parametrize(
    "expression", ["count()", "cycle('abc')", "product('abc', 'de')", "islice('abcd', 3)"]
)
def test_task_that_advances_an_input_iterator_matches_plain_execution(shell, expression):
    first, second, third = take_items(build_iterator(expression, 0), 3)
    notebook = (
        f"%%task create\nimport itertools; items = itertools.{expression}\n"
        "%%task advance\nused = [next(items) for _ in range(COUNT)]\n"
        "%%task read\nresult = used, next(items)"
    )
    for item_count, expected in (1, ([first], second)), (2, ([first, second], third)):
        for _ in range(2):
            shell.run_all(notebook.replace("COUNT", str(item_count)))
            assert shell.ipython.user_ns["result"] == expected
            shell.restart()


def test_uncached_result_with_an_iterator_is_copied_after_a_later_mutation(shell):
    shell.run_all("""
        %%task create cache=off
        import itertools
        state = {"ids": itertools.count(5)}
        %%task extend
        state["extra"] = 1
    """)
    state = nbdag.current()["create"].outputs["state"]
    assert (list(state), next(state["ids"])) == (["ids"], 5)
    with pytest.raises(TypeError, match="cannot pickle"):
        pickle.dumps(state["ids"])


def test_scheduled_dag_can_send_an_iterator_to_a_new_process():
    stream = io.BytesIO()
    scheduled_process._DagPickler(stream, nbdag.Dag()).dump(itertools.count(5))
    assert next(pickle.loads(stream.getvalue())) == 5
