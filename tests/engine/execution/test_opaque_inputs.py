"""A task that uses a library's object without a fingerprint is restored after the same execution sequence."""

import os
import random

import pytest

from tests.support.notebook_driver import strip_headers

NOTEBOOK = """
    import mmap
    %%task create
    memory = mmap.mmap(-1, 4)
    alias = [memory]
    %%task write
    memory[0] = 7
    %%task read
    content = list(alias[0][:])
    """
SETUP_CELLS = [
    "import mmap, queue, numpy as np",
    "%%task create\nmemory = mmap.mmap(-1, 4)\nchannel = queue.SimpleQueue()\nitems = [0]",
    "%%task fill\nchannel.put([0])",
    "%%task outputs\nheld, view, total = [], np.zeros(4, 'u1'), 0",
]
STATEMENTS = [
    "memory[0] += N",
    "view = np.frombuffer(memory, 'u1')",
    "view[1] += N",
    "total += sum(memory[:]) + N",
    "held = [memory[0], N]",
    "held = channel.get(); channel.put(held)",
    "held.append(N)",
    "items.append(N)",
    "channel.put(held)",
    "channel.put([total, N])",
    "total += channel.qsize()",
    "member = channel.get(); member.append(N); channel.put(member); del member",
    "print(items, held, total)",
    "print(channel.qsize(), memory[:], N)",
]
PROBES = ["items, held, total, view.tolist()", "memory[:], [channel.get() for _ in range(channel.qsize())]"]


def restart_and_run(shell):
    shell.restart()
    return shell.run_all()


def test_users_of_opaque_value_are_restored_with_their_outputs(shell):
    shell.run_all(NOTEBOOK)
    restart_and_run(shell)
    assert shell.evaluate_literal("content") == [7, 0, 0, 0]
    assert set(shell.get_states().values()) == {"cached"}


def test_new_reader_finds_mutation_through_another_name(shell):
    shell.run_all(NOTEBOOK)
    restart_and_run(shell)
    assert shell.evaluate_literal("alias[0][0], alias[0] is memory") == (7, True)


def test_opaque_value_that_holds_user_function_prevents_reuse(shell):
    shell.run_all("""
        import queue
        %%task create
        channel = queue.SimpleQueue()
        channel.put(lambda: 1)
        %%task call
        value = channel.get_nowait()
        channel.put(value)
        value = value()
        """)
    restart_and_run(shell)
    assert shell.get_states()["call"] == "ran"


@pytest.mark.parametrize("seed", range(int(os.getenv("NBDAG_EXAMPLES", "8"))))
def test_generated_notebook_matches_plain_run(shell, seed):
    generator = random.Random(seed)

    def generate_cell(index):
        return f"%%task step{index}\n" + generator.choice(STATEMENTS).replace(
            "N", str(generator.randint(1, 9))
        )

    def run_notebook(cells):
        shell.cells = ()
        shell.restart()
        outputs = [(output.stdout, output.error_name) for output in shell.run_all(cells)]
        return outputs, [shell.evaluate_repr(probe) for probe in PROBES]

    cells = [*SETUP_CELLS, *map(generate_cell, range(5))]
    for _ in range(2):
        expected = run_notebook(strip_headers(cells))
        assert run_notebook(cells) == expected, cells
        assert run_notebook(cells) == expected, cells
        index = generator.randrange(5)
        cells[len(SETUP_CELLS) + index] = generate_cell(index)


def test_new_reader_of_opaque_value_finds_mutation_of_object_inside(shell):
    shell.run_all([*SETUP_CELLS, "%%task share\nchannel.put(items)", "%%task extend\nitems.append(1)"])
    restart_and_run(shell)
    assert shell.evaluate_literal("channel.get(), channel.get()") == ([0], [0, 1])
