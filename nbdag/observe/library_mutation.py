"""Evidence of whether a call mutates a library: the receiver's type and the callee's bytecode.

The module also records which functions have drawn on a figure, so that a later call to one of them is not
mistaken for configuration.
"""

import sys
from collections.abc import Collection, Iterable, MutableMapping, MutableSequence, MutableSet
from functools import lru_cache, partial
from itertools import islice, pairwise
from opcode import opname
from types import CodeType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from nbdag.core.lazy_patterns import compile_lazily
from nbdag.observe import audit_hooks
from nbdag.observe.audit_hooks import EventArguments
from nbdag.observe.code_units import CodeUnit
from nbdag.observe.execution_trace import MESSAGING_PACKAGES, ExecutionTrace
from nbdag.observe.extension_points import may_keep_unobserved_state
from nbdag.observe.trace_skip_policy import create_skip_policy
from nbdag.serialization.bytecode import iter_instructions

if TYPE_CHECKING:
    from nbdag.observe.library_writes import LibraryWriteWatcher

CONTAINER_MUTATOR_PATTERN = compile_lazily(
    r"add|append(left)?|clear|discard|extend(left)?|insert|pop\w*|remove|reverse|setdefault|sort|\w*update|"
    r"__(set|del)item__"
)
# `_analyze_bytecode` translates a function's bytecode to a string of one-character tokens, which is searched
# for `PARAMETER_STORE_PATTERN`. Besides the tokens in this table, "P" loads a parameter, "R" loads `self` or
# `cls`, "v" loads another local variable, "M" loads one of `STORING_METHODS`, "a" loads another attribute,
# "-" is any other instruction, and ";" ends a statement. For example, `self.size = size` becomes "PRS;".
TOKENS_BY_OPERATION = {
    "LOAD_GLOBAL": "G",
    "LOAD_CONST": "v",
    "LOAD_SMALL_INT": "v",
    "STORE_GLOBAL": "W",
    "STORE_ATTR": "S",
    "STORE_SUBSCR": "I",
    "CALL": "c",
}
STORING_METHODS = frozenset({"add", "append", "extend", "setdefault", "update"})
STATEMENT_END_PREFIXES = ("STORE_ATTR", "STORE_GLOBAL", "STORE_SUBSCR", "POP_", "JUMP", "RETURN")
# The pattern matches a parameter (P) that is written to a global (W), written to an attribute (S) or item (I)
# of a global (G) or of the receiver (R), or passed to a storing method (M) of either. A cache stores a
# computed value instead, and so does not match.
PARAMETER_STORE_PATTERN = compile_lazily(r"P[^;]*W|P[GR][aM]*(S|[Pv]I)|[GR]a*MP+c")
# These flags are `CO_GENERATOR`, `CO_COROUTINE` and `CO_ASYNC_GENERATOR` of `inspect`.
RESUMABLE_CODE_FLAGS = 0x20 | 0x80 | 0x200
MAX_INSPECTED_FRAMES = 100

# Each item is the package and the name of a function that was on the call stack when `DRAW_EVENT` was raised.
_drawing_functions: set[tuple[str, str]] = set()


class _BytecodeFacts(Struct, frozen=True):
    stores_parameter: bool = False
    returns_nothing: bool = False


class Callee(Struct, frozen=True):
    # The receiver is the module, class or object that has the function, or None if it is unknown.
    receiver: Any
    function: Any

    @property
    def mutates_container(self) -> bool:
        return isinstance(self.receiver, MutableMapping | MutableSequence | MutableSet) and bool(
            CONTAINER_MUTATOR_PATTERN.fullmatch(getattr(self.function, "__name__", ""))
        )

    @property
    def stores_argument(self) -> bool:
        """Whether the function's own code keeps an argument in its module, its class or its receiver."""
        return self._bytecode_facts.stores_parameter

    @property
    def returns_nothing(self) -> bool:
        """Whether the function always returns None, so that it can be called only for its effect."""
        return self._bytecode_facts.returns_nothing

    @property
    def _bytecode_facts(self) -> _BytecodeFacts:
        if type(self.function) is not FunctionType:
            return _BytecodeFacts()
        code = self.function.__code__
        if isinstance(self.receiver, ModuleType) and code.co_name in code.co_names:
            # A module's function may only forward to a global object's method of the same name, as in `def
            # register(item): _registry.register(item)`. That method is then analysed instead.
            for owner in map(self.function.__globals__.get, code.co_names):
                method = None if isinstance(owner, ModuleType) else _get_static_attribute(owner, code.co_name)
                if type(method) is FunctionType:
                    return _analyze_bytecode(method.__code__, True)
        return _analyze_bytecode(code, not isinstance(self.receiver, ModuleType))

    @property
    def has_drawn(self) -> bool:
        """Whether the function has drawn on a figure in this process.

        A call whose result is discarded is then assumed to draw, and not to configure the library.
        """
        if type(self.function) is not FunctionType:
            return False
        package = str(self.function.__globals__.get("__name__")).partition(".")[0]
        return (package, self.function.__code__.co_name) in _drawing_functions


def resolve_callee(qualified_name: str) -> Callee:
    """Look up `qualified_name` without running any library code, such as a property or a lazy import."""
    package, *attribute_names = qualified_name.split(".")
    receiver: Any = None
    member: Any = sys.modules.get(package)
    for name in attribute_names:
        receiver, member = member, _get_static_attribute(member, name)
    if isinstance(member, classmethod | staticmethod):
        member = member.__func__
    if type(member) is FunctionType and type(wrapped := vars(member).get("__wrapped__")) is FunctionType:
        member = wrapped
    return Callee(receiver, member)


def watch_library_writes(
    trace: ExecutionTrace, module_names: Iterable[str], code_units: Collection[CodeUnit]
) -> LibraryWriteWatcher | None:
    """Return a watcher that receives the function starts of `trace`, or None if none is needed.

    No watcher is needed if `may_keep_unobserved_state` is false for the package of each of `module_names`.
    In either case, this function sets `trace.skip_policy` and `trace.records_messaging_code`, which determine
    the library functions that `trace` need not record.
    """
    packages = {name.partition(".")[0] for name in module_names}
    trace.records_messaging_code = not MESSAGING_PACKAGES.isdisjoint(packages)
    trace.skip_policy = create_skip_policy(packages, code_units)
    if not any(map(may_keep_unobserved_state, packages)):
        return None
    from nbdag.observe.library_writes import LibraryWriteWatcher

    passed_names = {
        unit.resolve_library_name(path) for unit in code_units for path in unit.facts.passed_paths
    }
    watcher = LibraryWriteWatcher(
        {name: partial(_resolve_member, name) for name in sorted(filter(None, passed_names))},
        lambda code: _analyze_bytecode(code, is_method=True).stores_parameter,
    )
    trace.start_listener = watcher.record_start
    return watcher


def _resolve_member(qualified_name: str) -> object:
    return resolve_callee(qualified_name).function


def record_drawing_functions(_arguments: EventArguments) -> None:
    """Add the functions on the stack to `_drawing_functions`. This is the listener of `DRAW_EVENT`."""
    for frame in islice(audit_hooks.iter_caller_frames(), MAX_INSPECTED_FRAMES):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package == "nbdag":
            break
        _drawing_functions.add((package, frame.f_code.co_name))


def _get_static_attribute(owner: object, name: str) -> object:
    if owner is None:
        return None
    scopes = owner.__mro__ if isinstance(owner, type) else (owner, *type(owner).__mro__)
    for scope in scopes:
        if name in (members := getattr(scope, "__dict__", ())):
            return members[name]  # type: ignore[call-overload]
    return None


@lru_cache(maxsize=4096)
def _analyze_bytecode(code: CodeType, is_method: bool) -> _BytecodeFacts:
    parameter_count = code.co_argcount + code.co_kwonlyargcount
    has_receiver = is_method and parameter_count > 0 and code.co_varnames[0] in ("self", "cls")
    tokens = []
    for operation, argument in iter_instructions(code):
        if operation.startswith("LOAD_FAST"):
            # An instruction that loads two variables has an index of four bits for each.
            for index in divmod(argument, 16) if operation.count("LOAD_FAST") > 1 else (argument,):
                tokens.append("v" if index >= parameter_count else "R" if has_receiver and not index else "P")
        elif operation == "LOAD_ATTR":
            # The low bit of `argument` marks a method. The compiler clears that bit for an attribute of an
            # imported name, so `np.append(array, item)` does not count as a storing method.
            tokens.append("M" if argument & 1 and code.co_names[argument >> 1] in STORING_METHODS else "a")
        else:
            tokens.append(TOKENS_BY_OPERATION.get(operation, "-"))
            if operation.startswith(STATEMENT_END_PREFIXES):
                tokens.append(";")
    return _BytecodeFacts(bool(PARAMETER_STORE_PATTERN.search("".join(tokens))), _returns_nothing(code))


def _returns_nothing(code: CodeType) -> bool:
    returned_constants = [
        code.co_consts[argument] if previous_operation == "LOAD_CONST" else NotImplemented
        for (previous_operation, argument), (operation, _) in pairwise(iter_instructions(code))
        if operation == "RETURN_VALUE"
    ]
    if code.co_flags & RESUMABLE_CODE_FLAGS or not returned_constants:
        return False
    if any(constant is not None for constant in returned_constants):
        return False
    from dis import findlabels  # deferred for start-up time

    # A jump to a `RETURN_VALUE` instruction may bring another value, as in `return value or None`.
    bytecode = code.co_code
    return all(opname[bytecode[offset]] != "RETURN_VALUE" for offset in findlabels(bytecode))  # type: ignore[arg-type]
