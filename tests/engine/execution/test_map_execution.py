"""A task with `map=` caches each item separately."""

import os

import pytest

import nbdag
from nbdag.execute import map_results


def test_map_runs_only_new_item(shell):
    output = shell.run_all("""
        words, word = ["a", "bb"], "outer"
        %%task sizes map=word:words
        print(word)
        size = len(word)
        size * 10
    """)
    assert (output[1].stdout, output[1].displays) == ("a\nbb\n", ["[10, 20]"])
    assert shell.evaluate_literal("sizes, word, 'size' in globals()") == ([10, 20], "outer", False)
    shell.edit_cell('"bb"]', '"bb", "ccc"]')
    assert shell.run_all()[1].stdout == "a\nbb\nccc\n"
    assert (shell.evaluate_literal("sizes"), shell.get_reason("sizes")) == ([10, 20, 30], "1 of 3 items ran")
    shell.restart()
    assert shell.run_all()[1].stdout == "a\nbb\nccc\n"
    assert shell.get_states() == {"sizes": "cached"}


@pytest.mark.parametrize(
    ("collection", "expected"),
    [
        ("{'a': 1, 'b': 2}", {"a": 2, "b": 4}),
        ("[]", []),
        ("(n for n in (1, 1))", [2, 2]),
        ("range(2)", [0, 2]),
    ],
)
def test_map_result_has_shape_of_collection(shell, collection, expected):
    shell.run_all([f"xs = {collection}", "%%task doubled map=x:xs\nx * 2"])
    assert shell.evaluate_literal("doubled") == expected


def test_map_item_that_reads_collection_depends_on_collection(shell):
    shell.run_all(["xs = [1, 3]", "%%task shares map=x:xs\nx / sum(xs)"])
    shell.edit_cell("3]", "3, 4]")
    shell.run_all()
    assert shell.evaluate_literal("shares") == [0.125, 0.375, 0.5]


def test_map_item_failure_keeps_other_items_cached(shell):
    output = shell.run_all(["xs = [1, 0, 2]", "%%task inverse map=x:xs\nabs(2 // x)"])
    assert output[1].error_name == "ZeroDivisionError"
    assert shell.get_reason("inverse") == "raised ZeroDivisionError for 1 of 3 items"
    shell.edit_cell("0, ", "")
    shell.run_all()
    assert (shell.get_states(), shell.evaluate_literal("inverse")) == ({"inverse": "cached"}, [2, 1])


def test_map_items_mutate_shared_value_in_order(shell):
    shell.run_all(["xs, log = [1, 2, 3], []", "%%task counts map=x:xs\nlog.append(x)\nlen(log)"])
    shell.run_cell("counts")
    assert shell.evaluate_literal("counts, log") == ([1, 2, 3], [1, 2, 3])


def test_changed_file_reruns_its_map_item_for_descendant(shell, tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.txt").write_text(name)
    shell.run_all("""
        from pathlib import Path
        names = ["a.txt", "b.txt"]
        %%task texts map=name:names
        Path(name).read_text()
        %%task joined
        "".join(texts)
    """)
    (tmp_path / "b.txt").write_text("new")
    shell.run_cell("joined")
    assert (shell.evaluate_literal("joined"), shell.get_reason("texts")) == ("anew", "1 of 2 items ran")


def test_map_items_run_concurrently():
    os.mkfifo("fifo")
    dag = nbdag.Dag(params={"flags": [os.O_RDONLY, os.O_WRONLY]})

    @dag.task(map="flag:flags", final=True)
    def meet(flag):
        os.close(os.open("fifo", flag))
        return os.getpid()

    assert len({os.getpid(), *dag.run()}) == 3


@pytest.mark.parametrize(("count", "function"), [(10_000, lambda n: -n), (200, lambda n: str(n))])
def test_large_map_reruns_only_new_item(count, function):
    dag = nbdag.Dag(params={"ns": range(count)})
    dag.task(name="each", map="n:ns")(function)
    assert dag.run("each") == list(map(function, range(count)))
    assert dag.run("each", params={"ns": range(count + 1)})[-1] == function(count)
    assert dag["each"].reason == f"1 of {count + 1:,} items ran"


@pytest.mark.parametrize(
    ("collection", "expected_message"), [("5", "of type int"), ("range(10**12)", "limited to 10 items")]
)
def test_map_rejects_invalid_collection(shell, monkeypatch, collection, expected_message):
    monkeypatch.setattr(map_results, "MAX_MAP_ITEMS", 10)
    assert expected_message in shell.run_all([f"xs = {collection}", "%%task m map=x:xs\nx"])[1].error_message


@pytest.mark.parametrize("removal", ["os.remove(name)", "os.system(f'rm {name}')"])
def test_map_item_that_removes_its_file_runs_once(shell, removal):
    shell.run_all(f"""
        import os, pathlib
        names = ["a.txt", "b.txt"]
        for each in names: pathlib.Path(each).write_text(each)
        %%task texts map=name:names parallel
        text = open(name).read()
        {removal}
        text
    """)
    assert shell.evaluate_literal("texts") == ["a.txt", "b.txt"]
