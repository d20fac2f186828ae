"""A restored value behaves like the original, whatever its own pickle loses."""

import pytest

from tests.support.notebook_driver import split_cells, strip_headers

# Each case holds a notebook, an expression, and whether the notebook's last task is still restored, and not
# run again, once the expression has been evaluated.
CASES = {
    "enum-alias": (
        """
        import enum
        %%task define
        class Size(enum.Enum):
            SMALL = 1
            DEFAULT = 1
        class Access(enum.IntFlag):
            READ = 1
            WRITE = 6
        access = Access.WRITE
        """,
        "list(Size.__members__), Size['DEFAULT'], access",
        True,
    ),
    "enum-member-attribute": (
        """
        import enum
        %%task define
        class Planet(enum.Enum):
            EARTH = 5.9, 6.3
            def __init__(self, mass, radius): self.mass = mass
        """,
        "Planet.EARTH.mass",
        False,
    ),
    "exception-with-own-constructor": (
        """
        class RowError(Exception):
            def __init__(self, row): super().__init__(f"invalid row {row}")
        %%task validate
        errors = [RowError(3)]
        """,
        "str(errors[0])",
        True,
    ),
    "exception-with-traceback": (
        """
        import traceback
        %%task validate
        errors = []
        try:
            1 / 0
        except ZeroDivisionError as error:
            errors.append(error)
        """,
        "len(traceback.extract_tb(errors[0].__traceback__))",
        False,
    ),
    "exception-appended-to-input": (
        """
        errors = []
        %%task validate
        try:
            raise KeyError(1) from ValueError(2)
        except KeyError as error:
            errors.append(error)
        """,
        "errors[0].__cause__",
        False,
    ),
    "tag-of-parsed-document": (
        """
        from bs4 import BeautifulSoup
        %%task parse
        soup = BeautifulSoup("<p>text<script>x</script></p>", "html.parser")
        scripts = soup.find_all("script")
        """,
        "scripts[0].decompose(), str(soup)",
        False,
    ),
    "dictionary-hidden-in-input": (
        """
        from bs4 import BeautifulSoup
        soup = BeautifulSoup("<p id='a'>text</p>", "html.parser")
        %%task select
        attributes = soup.p.attrs
        """,
        "attributes.update(id='b'), str(soup)",
        False,
    ),
    "string-compared-by-identity": (
        """
        import argparse
        %%task define
        parser = argparse.ArgumentParser(prog="train", color=False)
        parser.add_argument("--debug", help=argparse.SUPPRESS);
        """,
        "parser.format_usage()",
        True,
    ),
    "getstate-drops-attribute": (
        """
        class Model:
            def __getstate__(self): return {"weights": self.weights}
        %%task fit
        model = Model()
        model.weights, model.history = [1], [0.5]
        """,
        "model.history",
        False,
    ),
    "getstate-is-exact": (
        """
        class Model:
            def __getstate__(self): return (self.weights,)
            def __setstate__(self, state): print("loaded"); (self.weights,) = state
        %%task fit
        model = Model()
        model.weights = [1]
        """,
        "model.weights",
        True,
    ),
    "constructor-counts-instances": (
        """
        class Node:
            count = 0
            def __init__(self): Node.count += 1
            def __reduce__(self): return Node, ()
        %%task build
        node = Node()
        """,
        "Node.count, type(node).__name__",
        False,
    ),
    "slotted-class": (
        """
        %%task define
        class Point:
            __slots__ = ("x", "__y")
            def __init__(self): self.x, self.__y = 1, 2
        point = Point()
        """,
        "hasattr(point, '__dict__'), point.x, point._Point__y",
        True,
    ),
    "cache-statistics": (
        """
        from functools import cache
        @cache
        def fibonacci(n): return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
        %%task compute
        value = fibonacci(20)
        """,
        "fibonacci.cache_info()",
        True,
    ),
    "single-dispatch": (
        """
        from functools import singledispatch
        %%task define
        @singledispatch
        def describe(value): return "other"
        @describe.register
        def describe_integer(value: int): return "integer"
        """,
        "describe(1), describe('a'), describe.dispatch(int) is describe_integer",
        True,
    ),
    "evaluated-type-alias": (
        """
        Item = int
        %%task define
        type Items = list[Item]
        evaluated = Items.__value__
        ---
        Item = str
        """,
        "Items.__value__",
        True,
    ),
    "library-list": (
        """
        import urllib.parse
        %%task alias
        from urllib.parse import uses_netloc
        schemes = {"relative": urllib.parse.uses_relative}
        """,
        "uses_netloc is urllib.parse.uses_netloc, schemes['relative'] is urllib.parse.uses_relative",
        True,
    ),
    "library-class-attribute": (
        """
        import yaml
        %%task alias
        constructors = yaml.SafeLoader.yaml_constructors
        """,
        "constructors is yaml.SafeLoader.yaml_constructors",
        True,
    ),
    "array-on-bytearray": (
        """
        import numpy as np
        %%task allocate
        buffer = bytearray(4)
        pixels = np.frombuffer(buffer, dtype="uint8")[1:]
        ---
        buffer[1] = 7
        """,
        "pixels.tolist()",
        True,
    ),
    "figure-on-array": (
        """
        import numpy as np
        from matplotlib.figure import Figure
        %%task draw
        points = np.zeros((3, 2))
        figure = Figure()
        collection = figure.subplots().scatter([], [])
        collection.set_sizes(points[:, 0])
        ---
        points += 5
        """,
        "collection.get_sizes().tolist(), points.tolist()",
        False,
    ),
    "mutation-of-dropped-attribute": (
        """
        class Model:
            def __init__(self): self.history = []
            def __getstate__(self): return {}
        model = Model()
        %%task fit
        model.history.append(0.5)
        """,
        "model.history",
        True,
    ),
    "state-that-standard-pickles-drop": (
        """
        import collections, decimal
        import numpy as np
        %%task create
        counter = collections.Counter("aa")
        counter.label = "letters"
        context = decimal.getcontext()
        masked = np.ma.array([1, 2], mask=[0, 1], hard_mask=True)
        """,
        "counter, counter.label, context is decimal.getcontext(), masked.hardmask",
        True,
    ),
    "estimator": (
        """
        from sklearn.tree import DecisionTreeClassifier
        from sklearn.datasets import load_iris
        %%task fit
        iris = load_iris()
        model = DecisionTreeClassifier(random_state=0).fit([[0], [1]], [0, 1])
        """,
        "model.predict([[1]]).tolist(), iris.data.shape",
        True,
    ),
}


@pytest.mark.parametrize(("notebook", "expression", "stays_restored"), CASES.values(), ids=CASES)
def test_restored_value_equals_fresh_value(shell, notebook, expression, stays_restored):
    expected_stdout = [output.stdout for output in shell.run_all(strip_headers(split_cells(notebook)))]
    expected = shell.evaluate_repr(expression)
    for _ in range(2):
        shell.cells = ()
        shell.restart()
        assert [output.stdout for output in shell.run_all(notebook)] == expected_stdout
        assert shell.evaluate_repr(expression) == expected
    assert set(shell.get_states().values()) == {"cached" if stays_restored else "ran"}


def test_user_finalizer_is_not_called_for_a_copy(shell, tmp_path):
    shell.run_all("""
        import os
        class Scratch:
            def __getstate__(self): return vars(self)
            def __del__(self, remove=os.remove): remove(self.path)
        %%task create
        scratch = Scratch()
        scratch.path = os.path.abspath("scratch.txt")
        open(scratch.path, "w").close()
        """)
    assert (tmp_path / "scratch.txt").exists()


def test_output_beyond_object_budget_is_deferred(shell, monkeypatch):
    monkeypatch.setattr("nbdag.execute.output_storage.MIN_VERIFIED_OBJECTS", 10)
    monkeypatch.setattr("nbdag.execute.output_storage.VERIFIED_OBJECTS_PER_SECOND", 0)
    shell.run_all("""
        class Row:
            def __getstate__(self): return {}
        %%task load
        rows = [Row() for _ in range(100)]
        ---
        row_count = len(rows)
        """)
    assert "takes longer to check than to compute" in shell.get_reason("load")


def test_evaluated_value_is_part_of_type_alias_fingerprint(shell):
    shell.run_all("""
        Item = int
        type Items = list[Item]
        Items.__value__
        Item = str
        %%task inspect_alias
        text = str(Items.__value__)
        """)
    shell.edit_cell("Item = int", "Item = float")
    shell.restart()
    shell.run_all()
    assert shell.evaluate_literal("text") == "list[float]"


def test_mock_input_is_not_expanded(shell):
    shell.run_all("""
        from unittest.mock import MagicMock
        client = MagicMock(rate=2)
        %%task scale
        total = 10 * client.rate
        """)
    assert shell.evaluate_literal("total, client.mock_calls") == (20, [])


def test_instance_follows_reloaded_class(shell, tmp_path, monkeypatch):
    (tmp_path / "reloaded_models.py").write_text("class Result:\n    pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    shell.run_all("""
        import importlib, reloaded_models
        importlib.reload(reloaded_models)
        %%task create
        result = reloaded_models.Result()
        """)
    shell.run_all()
    assert shell.evaluate_literal("isinstance(result, reloaded_models.Result)")


def test_generator_in_container_is_recreated_for_edited_reader(shell):
    shell.run_all("""
        %%task split
        streams = {"train": (n for n in range(10))}
        %%task sample
        batch = [next(streams["train"]) for _ in range(2)]
        """)
    shell.run_cell(shell.edit_cell("range(2)", "range(3)"))
    assert shell.evaluate_literal("batch") == [0, 1, 2]
