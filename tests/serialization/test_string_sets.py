"""The summary of a set of strings covers every member, whatever their order."""

import random

import pytest
from xxhash import xxh3_128_intdigest

from nbdag.serialization.builtin_containers import MAX_SAMPLED_STRINGS
from nbdag.serialization.string_sets import SEPARATOR, summarize_string_set


@pytest.mark.parametrize("seed", range(5))
def test_summary_of_batches_equals_summary_of_whole_set(seed):
    generator = random.Random(seed)
    members = sorted({"", *("é" * generator.randrange(9) + str(generator.random()) for _ in range(5000))})
    expected = (
        f"{sum(xxh3_128_intdigest(text.encode()) for text in members):x}",
        members[:MAX_SAMPLED_STRINGS],
    )
    generator.shuffle(members)
    assert summarize_string_set(SEPARATOR.join(members).encode(), f"shuffled {seed}") == expected
