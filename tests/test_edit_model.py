"""After random edits, Run All gives plain Python's values and outputs under each client's messages.

`NBDAG_EDIT_SEEDS=first:last` selects other seeds, and `NBDAG_EDIT_PROCESSES=1` uses real kernel processes.
"""

import os
import random

import pytest

from tests.support.editor import CLIENTS, Editor, InProcessKernel, ProcessKernel
from tests.support.random_edits import RandomUser

SEEDS = range(*map(int, os.environ.get("NBDAG_EDIT_SEEDS", "0:4").split(":")))
KERNEL_TYPE = ProcessKernel if os.environ.get("NBDAG_EDIT_PROCESSES") else InProcessKernel
ROUND_COUNT = 10


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("client", CLIENTS)
def test_run_all_after_random_edits_matches_plain_python(tmp_path, client, seed):
    user = RandomUser(random.Random(f"{client}{seed}"))
    with Editor(tmp_path, client, user.make_notebook(), KERNEL_TYPE) as editor:
        for _ in range(ROUND_COUNT):
            user.edit_and_compare(editor)
    print("actions:", dict(user.action_counts))
