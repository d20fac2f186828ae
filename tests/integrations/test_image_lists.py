"""A mutation of one among many small images is detected, and is undone before its task runs again."""

import pytest

from nbdag.execute import sampled_snapshots
from nbdag.serialization import snapshot_cache

SETUP = "from PIL import Image"
MAKE = "images = [Image.new('RGB', (4, 4), (index % 200, 0, 0)) for index in range(5000)]"
STATE = "[(image.mode, image.size, image.info, image.tobytes()) for image in images[6:9]]"
MUTATIONS = [
    "images[7].putpixel((0, 0), (images[7].getpixel((0, 0))[0] + {step}, 0, 0))",
    "images[7].thumbnail((images[7].width - {step},) * 2)",
    "images[7].putalpha(len(images[7].mode) + {step})",
    "images[7].info['count'] = images[7].info.get('count', 0) + {step}",
    "images[7].paste(images[7].point(lambda value: value + {step}))\nimages[7].thumbnail((2, 2))",
    "size = len(images[4000].tobytes()) + {step}\nimages[4000].close()",
]


@pytest.mark.parametrize("is_slow", [False, True], ids=["quick", "slow"])
@pytest.mark.parametrize("mutation", MUTATIONS)
def test_mutation_applies_once(shell, monkeypatch, quick_tasks, mutation, is_slow):
    monkeypatch.setattr(sampled_snapshots, "justifies_input_fingerprints", lambda *_: is_slow)
    exec("\n".join([SETUP, MAKE, mutation.format(step=2)]), namespace := {})
    shell.run_all([SETUP, f"%%task make\n{MAKE}", f"%%task edit\n{mutation.format(step=1)}"])
    shell.cells[2] = f"%%task edit\n{mutation.format(step=2)}"
    assert not shell.run_cell(2).error_name
    assert shell.evaluate_literal(STATE) == eval(STATE, namespace)
    shell.restart()
    shell.run_all()
    assert shell.evaluate_literal(STATE) == eval(STATE, namespace)


def test_quick_reader_does_not_fingerprint_the_images(shell, monkeypatch, quick_tasks):
    values, compute_snapshot = [], snapshot_cache.compute_snapshot
    monkeypatch.setattr(
        snapshot_cache,
        "compute_snapshot",
        lambda value, namespace: values.append(value) or compute_snapshot(value, namespace),
    )
    shell.run_all([SETUP, f"%%task make\n{MAKE}", "%%task read\nred = images[7].getpixel((0, 0))[0]"])
    assert shell.evaluate_literal("red") == 7
    assert not any(value is shell.ipython.user_ns["images"] for value in values)
