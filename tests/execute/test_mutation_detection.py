"""Mutations that the fingerprints of the inputs do not show."""

import hashlib

import pytest

from tests.support.restore_assertions import assert_restored_exactly


@pytest.mark.parametrize(
    ("stream", "feed", "read", "expected"),
    [
        (
            "hashlib.md5()",
            "stream.update(b'first')",
            "stream.hexdigest()",
            hashlib.md5(b"second").hexdigest(),
        ),
        (
            "zlib.compressobj()",
            "head = stream.compress(b'first')",
            "zlib.decompress(head + stream.flush())",
            b"second",
        ),
    ],
)
def test_edited_task_feeds_a_new_stream(shell, stream, feed, read, expected):
    shell.run_all(
        [f"import hashlib, zlib\nstream = {stream}", f"%%task feed\n{feed}", f"%%task read\nout = {read}"]
    )
    shell.run_cell(shell.edit_cell("first", "second"))
    shell.run_cell("read")
    assert shell.evaluate_literal("out") == expected


@pytest.mark.parametrize(
    ("value", "target", "mutation"),
    [
        ("[[0], [0]]", "value[0]", "[0] = 9"),
        ("{'a': pd.DataFrame({'x': [0]})}", "value['a']", "['x'] = 9"),
        ("Box(np.zeros(1))", "value.item", "[0] = 9"),
        ("collections.deque([{0: 0}])", "value[0]", "[0] = 9"),
    ],
)
def test_replacement_by_an_equal_copy_is_restored(shell, value, target, mutation):
    notebook = f"""
        import collections, copy, numpy as np, pandas as pd
        class Box:
            def __init__(self, item): self.item = item
        %%task make
        value = {value}
        %%task detach
        original = {target}
        {target} = copy.deepcopy(original)
        %%task change
        {target}{mutation}
        """
    assert_restored_exactly(shell, notebook, f"original, {target}, original is {target}")


def test_list_that_a_library_rebuilds_is_no_mutation(shell):
    pytest.importorskip("torch")
    notebook = """
        import torch
        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.LSTM(3, 3)
        %%task make
        torch.manual_seed(0)
        model = Model()
        %%task evaluate
        score = model.to("cpu").layer(torch.ones(4, 3))[0].sum().item()
        """
    assert_restored_exactly(shell, notebook, "score")
