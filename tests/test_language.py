"""Features of Python 3.12 to 3.14 give the values of a plain notebook, and do not prevent reuse."""

import ast
import bz2
import gzip
import lzma
from compression import zstd
from pathlib import Path

import cloudpickle
import pytest

import nbdag
from tests.support.notebook_driver import split_cells, strip_headers


@pytest.fixture(autouse=True)
def disable_class_tracking(monkeypatch):
    """Make cloudpickle create each class that it loads, as it does after a real kernel restart."""
    monkeypatch.setattr(cloudpickle.cloudpickle, "_lookup_class_or_track", lambda _, definition: definition)


def run_all(shell, text=None):
    outputs = shell.run_all(text)
    assert not outputs[-1].error_name, outputs[-1].traceback
    return outputs


def run_without_nbdag(shell, text, expression):
    """Return the repr of `expression` after running `text` in a new namespace with no headers."""
    shell.restart()
    shell.ipython.run_line_magic("unload_ext", "nbdag")
    for source in strip_headers(split_cells(text)):
        assert not shell.execute(source).error_name
    return shell.evaluate_repr(expression)


DEFINITIONS = {
    "forward reference": ("def item(x: Later) -> int: return 1", "item.__annotate__.__name__"),
    "evaluated annotations": (
        "def item(x: int): pass\nitem.__annotations__['y'] = str",
        "item.__annotations__, item.__annotate__(1)",
    ),
    "wrapped function": (
        "@functools.cache\ndef item(x: list[int]): pass",
        "annotationlib.get_annotations(item, format=annotationlib.Format.STRING)",
    ),
    "class": (
        "class item:\n Unit = str\n value: Unit = 1\n def list(self) -> list: self.size = 1",
        "item.__annotations__, item.list.__annotations__['return'] is item.list",
    ),
    "conditional annotations": ("class item:\n a: int\n if False:\n  b: str", "item.__annotations__"),
    "recursive dataclass": (
        "@dataclasses.dataclass\nclass item:\n value: int\n parent: item | None = None",
        "item(1), item.__init__.__annotations__, dataclasses.fields(item)[1].type.evaluate()",
    ),
    "dataclass with slots": (
        "@dataclasses.dataclass(slots=True)\nclass item:\n children: list[item]",
        "item([]), typing.get_type_hints(item)",
    ),
    "dataclass with inherited fields": (
        "@dataclasses.dataclass\nclass item(Base):\n label: str = ''",
        "item(), item.__annotations__, vars(item)['__hash__']",
    ),
    "string annotations": (
        "from __future__ import annotations\nclass item:\n a: int\nclass Pair(typing.NamedTuple):\n a: item",
        "vars(item)['__annotations__'], Pair(1), Pair.__annotations__",
    ),
    "typed dict with a forward reference": (
        "class item(typing.TypedDict):\n a: 'Base'",
        "item.__annotations__",
    ),
    "generic typed dict": ("class item[T](typing.TypedDict):\n a: T", "item.__annotations__"),
    "named tuple": ("class item(typing.NamedTuple):\n a: int\n b: str = ''", "item(1), item.__annotations__"),
    "typed dict": (
        "class item(typing.TypedDict):\n a: int\n b: typing.NotRequired[str]",
        "item.__annotations__, item.__required_keys__",
    ),
    "protocol": ("class item(typing.Protocol):\n size: int", "typing.get_protocol_members(item)"),
    "enum": ("class item(enum.Enum):\n label: str\n RED = 1", "item.RED, item.__annotations__"),
    "recursive alias": ("type item[T] = T | list[item[T]]", "item.__value__, item.__module__"),
    "alias in a class": ("class item:\n type Tree = list[Tree]", "item.Tree.__value__"),
    "generic function": (
        "def item[T: (int, str), **P = [int]](x: T, *a: P.args): pass",
        "item.__type_params__[0].__constraints__, item.__type_params__[1].__default__,"
        " item.__annotations__['x'] is item.__type_params__[0]",
    ),
    "generic class": (
        "class item[T: item[T] = int]:\n value: T",
        "item[int], item.__type_params__[0].__bound__, item.__type_params__[0].__default__,"
        " item.__annotations__['value'] is item.__parameters__[0]",
    ),
    "variadic class": ("class item[T, *Ts]: pass", "item[int, str, str], item.__type_params__"),
    "TypeVar call": (
        "item = typing.TypeVar('item', bound=int, default=bool, covariant=True)",
        "item, item.__bound__, item.__default__, item.__module__",
    ),
    "template string": ("size = 2\nitem = t'{size!r:>3} rows'", "item"),
}


@pytest.mark.parametrize(("definition", "expression"), DEFINITIONS.values(), ids=DEFINITIONS)
def test_definition_is_restored_and_its_reader_is_reused(shell, definition, expression):
    text = (
        "import annotationlib, dataclasses, enum, functools, typing\n"
        "@dataclasses.dataclass\nclass Base: size: int = 1\n"
        f"%%task define\n{definition}\n%%task use\nresult = repr(({expression}))"
    )
    run_all(shell, text)
    shell.restart()
    run_all(shell)
    assert shell.get_states() == {"define": "cached", "use": "cached"}
    probe = f"result, ({expression})"
    assert shell.evaluate_repr(probe) == run_without_nbdag(shell, text, probe)


def test_annotated_assignment_is_no_input_of_a_task_that_calls_eval(shell):
    define = "%%task define\nlimit: int = 3\nclass Row:\n    def get(self) -> int: return eval('limit')"
    shell.run_all([define, "%%task use\nvalue = Row().get()"])
    shell.restart()
    shell.run_all()
    assert (shell.get_states()["use"], shell.evaluate_literal("value")) == ("cached", 3)


def test_fingerprinting_and_storing_evaluate_no_annotation(shell):
    run_all(
        shell,
        """
        calls = []
        %%task define
        def convert[T: calls.append(1)](x: calls.append(2)): return x
        class Row:
            value: calls.append(3)
        type Rows = calls.append(4)
        %%task use
        value = convert(Row), Rows
        """,
    )
    assert shell.evaluate_literal("calls") == []


@pytest.mark.parametrize("definition", ["def item(x: Kind): pass", "class item: x: Kind"])
def test_restore_keeps_evaluated_annotations_cached(shell, definition):
    run_all(shell, f"Kind = int\n{definition}\n%%task use\nnames = [*item.__annotations__]\n---\nKind = str")
    shell.restart()
    run_all(shell)
    assert shell.get_states() == {"use": "cached"}
    assert shell.evaluate_literal("item.__annotations__['x'].__name__") == "int"


@pytest.mark.parametrize(
    ("definition", "expression"),
    [
        ("type item = list[int]", "item.__value__"),
        ("Kind = int\ntype item = list[Kind]", "item.__value__"),
        ("Kind = int\ndef item(x: Kind): pass", "item.__annotations__"),
        ("class item:\n Kind = int\n x: Kind", "item.__annotations__"),
        ("def item[T: int](): pass", "item.__type_params__[0].__bound__"),
        ("class item[T = int]: pass", "item.__type_params__[0].__default__"),
        ("def item(x: bool): pass\nitem.__annotations__['x'] = int", "item.__annotations__"),
    ],
)
def test_lazy_value_edit_invalidates_reader(shell, definition, expression):
    run_all(shell, f"{definition}\n%%task use\nresult = repr({expression})")
    shell.edit_cell("int", "float")
    shell.restart()
    run_all(shell)
    assert "float" in shell.evaluate_literal("result")


def test_annotated_class_move_keeps_reader_cached(shell):
    run_all(
        shell, "pass\nclass Row:\n a: int = 1\n def get(self) -> int: return 1\n%%task use\nx = Row().get()"
    )
    shell.edit_cell("pass", "# comment\n\npass")
    shell.restart()
    run_all(shell)
    assert shell.get_states() == {"use": "cached"}


def test_function_task_may_have_unresolvable_annotations():
    dag = nbdag.Dag()

    @dag.task
    def scale(factor: Missing = 2):  # noqa: F821
        def multiply(x: Missing):  # noqa: F821
            return x * factor

        return multiply

    assert dag.run(scale)(3) == 6


@pytest.mark.parametrize("mode", ["rt", "rb"])
@pytest.mark.parametrize("module", [bz2, gzip, lzma, zstd], ids=lambda module: module.__name__)
def test_closed_compressed_file_is_restored(shell, module, mode):
    Path("data").write_bytes(module.compress(b"1"))
    opening = f"with codec.open('data', {mode!r}) as file: value = int(file.read())"
    run_all(shell, f"import {module.__name__} as codec\n%%task load\n{opening}")
    shell.restart()
    run_all(shell)
    assert (shell.get_states(), shell.evaluate_literal("value, file.closed")) == (
        {"load": "cached"},
        (1, True),
    )


def replace_file_with_directory():
    Path("data/a.csv").unlink()
    Path("data/a.csv").mkdir()


@pytest.mark.parametrize(
    ("expression", "change", "expected_value", "expected_state"),
    [
        ("len([*data.glob('*.csv', case_sensitive=False)])", Path("data/B.CSV").touch, 2, "ran"),
        ("len([*data.rglob('*.csv')])", Path("data/notes.txt").touch, 1, "cached"),
        ("len([*data.rglob('*.csv')])", Path("data/b.csv").touch, 2, "ran"),
        ("[e.is_dir() for e in os.scandir(data)]", replace_file_with_directory, [True], "ran"),
        ("[p.info.is_dir() for p in children]", replace_file_with_directory, [True], "ran"),
        ("data.joinpath('a.csv').copy('copy.csv').name", Path("other").touch, "copy.csv", "cached"),
        (
            "data.joinpath('a.csv').copy('c').read_text()",
            lambda: Path("data/a.csv").write_text("2"),
            "2",
            "ran",
        ),
    ],
)
def test_pathlib_access_is_tracked_as_input(shell, expression, change, expected_value, expected_state):
    Path("data").mkdir()
    Path("data/a.csv").touch()
    setup = "import os, pathlib\ndata = pathlib.Path('data')\nchildren = list(data.iterdir())"
    run_all(shell, f"{setup}\n%%task check\nvalue = {expression}")
    change()
    shell.restart()
    run_all(shell)
    assert (shell.evaluate_literal("value"), shell.get_states()["check"]) == (expected_value, expected_state)


@pytest.mark.parametrize(
    ("body", "expected_reason"),
    [
        *((f"import uuid\ntoken = uuid.uuid{version}()", "new each time") for version in (6, 7, 8)),
        (
            "import concurrent.futures as futures\n"
            "with futures.InterpreterPoolExecutor(1) as pool: value = pool.submit(abs, -1).result()",
            "subinterpreter",
        ),
        ("from concurrent import interpreters\ninterpreters.create().close()", "subinterpreter"),
        (
            "import multiprocessing\nclass_name = 'Process'\n"
            "child = getattr(multiprocessing, class_name)(target=int); child.start(); child.join()",
            "subprocess",
        ),
    ],
)
def test_unobservable_task_runs_again(shell, body, expected_reason):
    run_all(shell, f"%%task work\n{body}")
    shell.restart()
    run_all(shell)
    assert shell.get_states() == {"work": "ran"}
    assert expected_reason in shell.get_reason("work")


def test_display_accepts_extra_keywords(shell):
    assert run_all(shell, "%%task show\ndisplay([1, 2], index=False)")[0].displays == ["[1, 2]"]


def test_context_variable_survives_when_another_cell_awaits(shell):
    shell.write_cells(
        """
        import asyncio, contextvars
        option = contextvars.ContextVar("option", default=0)
        %%task configure
        option.set(2)
        ---
        await asyncio.sleep(0)
        """
    )
    run_all(shell)
    assert shell.evaluate_literal("option.get()") == 2


def test_cell_runs_with_current_values_after_analysis_stack_overflow(shell):
    run_all(shell, f"%%task source\ntext = 'a'\n%%task use\nvalue = text{'.lower()' * 200}")
    shell.edit_cell("'a'", "'b'")
    assert not shell.run_cell("use").error_name
    assert shell.evaluate_literal("value") == "b"
    assert "cannot be analysed (analysis raised RecursionError)" in shell.get_reason("use")


def test_lazy_import_disables_caching(shell, monkeypatch):
    monkeypatch.setattr(ast.Import, "is_lazy", 1, raising=False)
    run_all(shell, "%%task use\nimport math\nvalue = math.floor(1.5)")
    shell.restart()
    run_all(shell)
    assert (shell.get_states(), shell.evaluate_literal("value")) == ({"use": "ran"}, 1)
    assert "a lazy import" in shell.get_reason("use")
