"""A value with more objects or strings than the engine tracks still gives the results of a plain run."""

import pytest

from nbdag.engine.state import node_state
from nbdag.execute import mutation_detection
from nbdag.serialization.builtin_containers import MAX_SAMPLED_STRINGS


@pytest.mark.parametrize("row_count", [50, 100_000], ids=["fingerprinted", "sampled"])
@pytest.mark.parametrize(("statement", "expected"), [("row.append(2)", [2]), ("pass", [])])
def test_edited_mutation_of_an_untracked_item_makes_its_container_stale(
    shell, monkeypatch, row_count, statement, expected
):
    monkeypatch.setattr(node_state, "MAX_TRACKED_OBJECT_IDS", 5)
    shell.run_all(f"""
        %%task build
        rows = [[] for _ in range({row_count})]
        row = rows[1]
        others = [[] for _ in range(50)]
        %%task change
        row.append(1)
        %%task read
        seen = [*rows[1]]
        %%task unrelated
        count = len(others)
        """)
    shell.run_cell(shell.edit_cell("row.append(1)", statement))
    assert (shell.get_states()["read"], shell.get_states()["unrelated"]) == ("stale", "ran")
    shell.execute("%dag run")
    assert shell.evaluate_literal("seen") == expected


def test_undo_keeps_a_plain_cell_change_to_an_object_that_is_not_rechecked(shell, monkeypatch):
    monkeypatch.setattr(mutation_detection, "MAX_RECHECKED_OBJECTS", 5)
    monkeypatch.setattr(node_state, "CHEAP_FINGERPRINT_SECONDS", 0)
    shell.run_all("""
        import operator
        rows = [[0] for _ in range(50)]
        ---
        unused = operator.setitem(rows[40], 0, 0)
        %%task change
        for row in rows:
            row.append(1)
        """)
    shell.run_cell(shell.edit_cell("0, 0)", "0, 7)"))
    shell.run_cell(shell.edit_cell("append(1)", "append(2)"))
    assert shell.evaluate_literal("rows[40]") == [7, 2]


def test_native_read_of_a_path_beyond_the_sampled_strings_is_an_input(shell, tmp_path_factory):
    directory = tmp_path_factory.mktemp("data")
    path_count = 2 * MAX_SAMPLED_STRINGS + 10
    for index in range(path_count):
        (directory / f"{index}.smi").write_text("C methane")
    shell.run_all(f"""
        %%task list_paths
        from rdkit import Chem
        paths = ["/".join([*{directory.parts!r}, f"{{index}}.smi"])[1:] for index in range({path_count})]
        %%task read
        atom_count = Chem.SmilesMolSupplier(paths[len(paths) // 2], titleLine=False)[0].GetNumAtoms()
        """)
    shell.restart()
    shell.run_all()
    assert shell.get_states()["read"] == "cached"
    (directory / f"{path_count // 2}.smi").write_text("CC ethane")
    shell.restart()
    shell.run_all()
    assert shell.evaluate_literal("atom_count") == 2
