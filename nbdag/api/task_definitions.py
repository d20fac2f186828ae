"""Builds nodes from decorated functions.

If a function's parameter has the name of another task, or of one of that task's outputs, the function depends
on that task.
"""

from collections.abc import Collection, Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from nbdag.analysis.cell_parser import add_header_reads
from nbdag.core.def_use import DefUse
from nbdag.core.errors import NbdagError, format_suggestion
from nbdag.core.node import Node
from nbdag.core.options import TaskOptions
from nbdag.execute.body import NodeBody
from nbdag.execute.function_body import FunctionBody, NoDefault


class TaskDefinition(Struct, frozen=True):
    name: str
    body: FunctionBody
    options: TaskOptions
    is_final: bool
    is_plain: bool = False


def build_nodes(
    definitions: dict[str, TaskDefinition], params: Collection[str]
) -> Iterator[tuple[Node, NodeBody]]:
    """Yield the node and the body of each of `definitions`.

    A function parameter whose name is in `params` adds no dependency on a task with the same name.
    """
    output_names: set[str] = set()
    for name, definition in definitions.items():
        options = definition.options
        writes = options.outputs or ((name,) if definition.is_plain else ())
        reads = dict.fromkeys(definition.body.parameter_defaults, 0)
        definite_writes = dict.fromkeys(writes, 0)
        def_use = DefUse(reads, writes, definite_writes, is_arithmetic=definition.body.is_arithmetic)
        def_use = add_header_reads(def_use, options)
        edges = [
            read
            for read in def_use.reads
            if read in definitions and read not in output_names and read not in params
        ]
        output_names.update(writes)
        deps = tuple(dict.fromkeys([*options.deps, *edges]))
        options = options if deps == options.deps else replace(options, deps=deps)
        yield Node(name, def_use, "", options, is_task=not definition.is_plain), definition.body


def iter_free_parameters(definitions: dict[str, TaskDefinition]) -> Iterator[tuple[str, str, object]]:
    """Yield (task name, parameter name, default) for each parameter whose value no task supplies."""
    output_names: set[str] = set()
    for task, definition in definitions.items():
        item_name = definition.options.map[0] if definition.options.map else None
        defaults = dict(definition.body.parameter_defaults)
        if definition.options.map:
            defaults.setdefault(definition.options.map[1], NoDefault)
        for name, default in defaults.items():
            if name not in definitions and name not in output_names and name != item_name:
                yield task, name, default
        output_names.update(definition.options.outputs or ())


def check_parameter_names(
    definitions: dict[str, TaskDefinition], names: Iterable[str], known_names: Collection[str]
) -> None:
    """Raise `NbdagError` for the first of `names` that is not in `known_names`."""
    for name in names:
        if name in definitions and name not in known_names:
            raise NbdagError(f"{name!r} is a task, so it cannot be given in `params`.")
        if name not in known_names:
            raise NbdagError(f"no task has a parameter {name!r}.{format_suggestion(name, known_names)}")
