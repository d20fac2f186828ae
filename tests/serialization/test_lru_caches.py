"""A memoized function with many results is sampled, like any other value of many small objects.

NBDAG_EXAMPLES sets how many notebooks the random test tries.
"""

import functools
import os
import random

import pytest

from nbdag.execute import sampled_snapshots
from nbdag.serialization import fingerprint_pickler, sampling
from nbdag.serialization.lru_caches import get_lru_cache_entries, sample_lru_cache_entries
from tests.support.random_edits import assert_edited_tasks_match_plain_run

DECORATORS = "functools.cache", "functools.lru_cache(250)"
STATEMENTS = (
    "total = sum(lookup(index)[0] for index in range({number} * 10))",
    "total = sum(lookup(index, step={number})[0] for index in range(50))",
    "lookup(199).append({number})",
    "alias = lookup(198 + 0 * {number})",
    "alias.append({number})",
    "lookup.cache_clear() or {number}",
    "factor = {number}",
)
STATE = """(
    total, alias[:], lookup.cache_info()[:],
    [(item, item is alias)
     for item in __import__("nbdag").serialization.lru_caches.get_lru_cache_entries(lookup)[1::2]],
)"""


@pytest.mark.parametrize("max_size", [None, 900])
def test_sample_pairs_keys_with_their_results(max_size):
    negate = functools.lru_cache(max_size)(lambda number: -number)
    assert sample_lru_cache_entries(negate, 10) == (0, [])
    assert sum(map(negate, range(900))) < 0
    count, sample = sample_lru_cache_entries(negate, 10)
    assert (count, len(sample), sample[1::2]) == (1800, 20, [-key for key in sample[::2]])


@pytest.mark.parametrize("decorator", ["functools.cache", "functools.lru_cache(10**6)"])
@pytest.mark.usefixtures("quick_tasks")
def test_quick_tasks_do_not_fingerprint_a_large_cache(shell, monkeypatch, decorator):
    entry_counts = []
    monkeypatch.setattr(
        fingerprint_pickler,
        "get_lru_cache_entries",
        lambda wrapper: entry_counts.append(wrapper.cache_info().currsize) or get_lru_cache_entries(wrapper),
    )
    shell.run_all(f"""
        import functools
        %%task define
        add = {decorator}(lambda first, second: [first + second])
        %%task fill
        count = len([add(index, 1) for index in range(100_000)])
        %%task change
        add(5, 1).append(0)
        """)
    shell.run_cell(shell.edit_cell("append(0)", "append(1)"))
    assert set(entry_counts) == {0}
    assert shell.evaluate_literal("tuple(add.cache_info()[:2]), add(5, 1)") == ((1, 100_000), [6, 1])


@pytest.mark.parametrize("seed", range(int(os.environ.get("NBDAG_EXAMPLES", "12"))))
def test_random_tasks_match_plain_run(shell, monkeypatch, seed):
    """A hundred results are costly here, and a task is worth storing if it binds `slow`."""
    monkeypatch.setattr(sampling, "CONTAINER_SECONDS", 2e-4)
    monkeypatch.setattr(sampled_snapshots, "SLOW_TASK_SECONDS", 0)
    monkeypatch.setattr(
        sampled_snapshots, "justifies_input_fingerprints", lambda record, *_: "slow" in record.output_digests
    )
    rng = random.Random(seed)

    def generate_body(number):
        return rng.choice(STATEMENTS).format(number=number) + rng.choice(["", "\nslow = 0"])

    setup = [
        "import functools\nfactor, total, alias = 1, 0, []",
        f"@{rng.choice(DECORATORS)}\ndef lookup(index, step=0):\n    return [index * factor + step]",
        "total = len([lookup(index) for index in range(200)])",
    ]
    assert_edited_tasks_match_plain_run(shell, rng, setup, generate_body, STATE)
