import random

import numpy as np

from nbdag.serialization.memory_regions import get_memory_region, regions_overlap


def test_regions_overlap_agrees_with_numpy():
    generator = random.Random(0)
    base = np.zeros(60)

    def draw_views():
        starts = generator.sample(range(55), generator.randrange(4))
        return [base[start : start + generator.randint(1, 5) : generator.randint(1, 2)] for start in starts]

    for _ in range(300):
        left, right = draw_views(), draw_views()
        expected = any(np.may_share_memory(first, second) for first in left for second in right)
        assert regions_overlap([*map(get_memory_region, left)], [*map(get_memory_region, right)]) == expected
