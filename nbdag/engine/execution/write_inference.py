"""Infer from a node's code and variables, before the node runs, which files and databases it may write."""

import ast
import re
from collections.abc import Iterator

from nbdag.analysis import name_patterns
from nbdag.analysis.source_facts import CallSite
from nbdag.analysis.write_destinations import Destinations, has_write_mode
from nbdag.execute.body import NodeBody
from nbdag.execute.record import ExecutionRecord
from nbdag.execute.storage_cost import SLOW_TASK_SECONDS
from nbdag.observe.code_units import CodeUnit, iter_function_code_units, parse_code_body
from nbdag.observe.database_access import may_write_database
from nbdag.observe.files.write_attribution import iter_script_texts
from nbdag.observe.reachable_functions import find_called_functions
from nbdag.serialization.connections import is_connection
from nbdag.serialization.snapshot import Namespace

SCRIPT_PATTERN = r"[\w./-]+\.(?:sh|py|R|jl|js|sql)\b"


def is_costly_to_repeat(record: ExecutionRecord) -> bool:
    """Return whether the task of `record` is slow, or has an effect outside the process, such as an upload.

    Such a task is not run on account of a path that code merely holds. `infer_explicit_destinations` applies.
    """
    has_effects = bool(record.external_effects) and not record.requires_sequence
    return has_effects or record.duration_seconds >= SLOW_TASK_SECONDS


class WriteInference:
    """The possible writes of a node's body, and of the user functions that the body calls."""

    def __init__(self, body: NodeBody, namespace: Namespace) -> None:
        self._tree = getattr(body, "tree", None)  # Only a Python cell has a syntax tree.
        self._body_units = body.get_code_units(namespace)
        self._functions = [function for unit in self._body_units for function in find_called_functions(unit)]
        self._units = [*self._body_units, *iter_function_code_units(self._functions)]

    def infer_destinations(self) -> Destinations:
        """Return the paths that the code holds, except those that it only passes to a known reader."""
        destinations = Destinations()
        for unit in self._body_units:
            nodes = [self._tree] if self._tree else map(ast.Constant, unit.facts.string_literals)
            destinations.add_code(nodes, unit.namespace)
        for function in self._functions:
            destinations.add_code(parse_code_body(function.__code__), function.__globals__)
            destinations.add_value([function.__defaults__, function.__kwdefaults__])
        # A subprocess may get the path from a script that its command names.
        commands = [text for unit in self._units for text in unit.facts.string_literals]
        commands += (magic.line for unit in self._units for magic in unit.facts.magic_calls)
        destinations.add_value(list(iter_script_texts(re.findall(SCRIPT_PATTERN, "\n".join(commands)))))
        return destinations

    def infer_explicit_destinations(self) -> Destinations:
        """Return the paths that the code passes to a function whose name shows a write or a removal.

        The result is that of `infer_destinations` if the code may start a subprocess, or if it writes a file
        whose name the call does not show, as `frame.to_csv(path)` does with a parameter `path`.
        """
        if not self._tree or any(unit.facts.magic_calls for unit in self._units):
            return self.infer_destinations()
        destinations = Destinations()
        for unit, call in self._iter_calls():
            if name_patterns.OPAQUE_IO.matches(unit.resolve_library_name(call.path) or ""):
                return self.infer_destinations()
            name, operands = call.path[-1], [ast.Name(call.path[0]), *call.arguments]
            if name_patterns.FILE_WRITE.matches(name) or has_write_mode(name, call.arguments):
                written = Destinations()
                written.add_code(operands, unit.namespace)
                if not written.has_file_name():
                    return self.infer_destinations()
            elif not name_patterns.POSSIBLE_FILE_REPLACEMENT.matches(name):
                continue
            destinations.add_code(operands, unit.namespace)
        return destinations

    def may_write_database(self) -> bool:
        return any(
            _uses_connection(unit, call) and may_write_database(call) for unit, call in self._iter_calls()
        )

    def _iter_calls(self) -> Iterator[tuple[CodeUnit, CallSite]]:
        return ((unit, call) for unit in self._units for call in unit.facts.calls)


def _uses_connection(unit: CodeUnit, call: CallSite) -> bool:
    """Return whether `call` may execute a statement, or passes a connection to a library's function.

    A call to a user function does not count, because the calls inside that function are searched too.
    """
    if name_patterns.DATABASE_WRITE.matches(call.path[-1]) or call.path[-1] == "sql":
        return True
    if is_connection(unit.namespace.get(call.path[0])):  # `connection.cursor()` executes nothing.
        return bool(call.arguments) and not call.is_chained
    arguments = (unit.namespace.get(getattr(argument, "id", "")) for argument in call.arguments)
    qualified_name = unit.resolve_library_name(call.path)
    is_user_function = not qualified_name and len(call.path) == 1
    return any(map(is_connection, arguments)) and not is_user_function and qualified_name != "builtins.print"
