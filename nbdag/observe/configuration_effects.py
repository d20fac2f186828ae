"""Find the calls, assignments and magics that change a library's global state."""

import ast
import re
import sys
from collections.abc import Iterator, Sequence
from types import FunctionType, ModuleType

from nbdag.analysis import name_patterns
from nbdag.analysis.attribute_paths import AttributePath, get_attribute_path
from nbdag.analysis.io_heuristics import SQL_COPY_TO_PATTERN
from nbdag.analysis.magic_calls import MagicCall
from nbdag.analysis.source_facts import CallSite
from nbdag.core.lazy_patterns import compile_lazily
from nbdag.core.module_classification import IMMUTABLE_TYPE_FLAG
from nbdag.core.reasons.observation import (
    AssignedLibraryAttribute,
    CalledConfigurationFunction,
    UsedUnobservedMagic,
)
from nbdag.observe.code_units import CodeUnit, get_library_qualified_name
from nbdag.observe.configuration_log import (
    BUILTINS_PACKAGE,
    SHELL_PACKAGE,
    ConfigurationEffect,
    configuration_log,
    get_top_level_package,
    record_configuration_effects,
    record_user_imports,
)
from nbdag.observe.context import ObservationContext
from nbdag.observe.extension_points import (
    RANDOM_GENERATORS,
    get_all_library_traits,
    get_library_traits,
    get_loaded_entries,
)
from nbdag.observe.library_callbacks import (
    find_callback_references,
)
from nbdag.observe.library_mutation import (
    CONTAINER_MUTATOR_PATTERN,
    Callee,
    resolve_callee,
)
from nbdag.observe.module_configuration import (
    TopLevelCode,
    UserModuleScanner,
    analyze_module,
    analyze_script,
    iter_top_level_imports,
)
from nbdag.serialization.array_predicates import is_array
from nbdag.serialization.snapshot_cache import take_snapshot

DISPLAY_CONFIGURATION_PATTERN = compile_lazily(r"for_type(_by_name)?|init_printing|init_notebook_mode")
BACKGROUND_TASK_FUNCTIONS = frozenset({"create_task", "ensure_future"})
NON_CONFIGURING_NAME_PATTERN = compile_lazily(
    r"_?(save|(safe_)?dump|write|to_|plot|show|p?print|display|draw|assert|check|close|im(write|save)|sleep|exit)|"
    r"(debug|info|warn|warning|error|exception|critical|log|__init__)$"
)
# Such a function usually sets up its library and returns a handle, as in `run = library.init(...)`.
INITIALIZER_PATTERN = compile_lazily(r"[iI]nit(iali[sz]e)?")
# This SQL statement seeds the generator of a database session, whose state cannot be read or restored.
SEED_STATEMENT_PATTERN = compile_lazily(r"(?i)\s*select\s+setseed\s*\(")
STATEFUL_PACKAGES = frozenset({"logging", "sys", "warnings", "locale"})
OBSERVED_MAGICS = frozenset({"!", "sql", "bash", "sh", "script", "env", "set_env", "cd", "pwd", "writefile"})
SHELL_CONFIGURATION_MAGICS = ("config", "precision", "pprint", "load_ext")
_module_scanner = UserModuleScanner()


def find_configuration_effects(context: ObservationContext) -> Iterator[ConfigurationEffect]:
    """Yield the configuration effects of the code in `context`.

    The effects that static analysis finds come first. The writes that `context.write_watcher` observed are
    added only for packages in which static analysis found no effect.
    """
    yield from (effects := list(_find_source_effects(context)))
    if watcher := context.write_watcher:
        packages = {effect.package for effect in effects}
        for qualified_name, values in watcher.writes:
            if get_top_level_package(qualified_name) not in packages:
                yield _describe_library_write(qualified_name, values)


def _find_source_effects(context: ObservationContext) -> Iterator[ConfigurationEffect]:
    for unit in context.code_units:
        yield from _find_call_effects(unit, context.has_result)
        yield from find_assignment_effects(unit)
        for magic in unit.facts.magic_calls:
            if magic.name not in OBSERVED_MAGICS and not is_replayable_magic(magic):
                yield ConfigurationEffect(
                    package="" if "nbdag" in magic.line else _find_magic_package(magic.name),
                    reason=UsedUnobservedMagic(magic.name),
                    is_certain=True,
                    source_text=f"{magic.name} {magic.line}" if magic.is_static else "",
                )
            if magic.name == "run" and (code := analyze_script(magic.line, unit.namespace)):
                yield from _find_top_level_effects(code)


def _describe_library_write(qualified_name: str, values: Sequence[object]) -> ConfigurationEffect:
    """Return the effect of storing `values` in the library variable `qualified_name`.

    Only `values` identify the effect, so an edit to the rest of the cell does not change it.
    """
    digests = [take_snapshot(value, None).digest for value in values]
    return ConfigurationEffect(
        package=get_top_level_package(qualified_name),
        reason=AssignedLibraryAttribute(qualified_name),
        is_certain=False,
        source_text=f"{qualified_name} {sorted(map(str, digests))}" if all(digests) else "",
    )


def record_module_effects() -> None:
    """Log the imports and the configuring statements of the user modules that were not logged before."""
    for source_text, namespace in _module_scanner.scan_new_modules():
        record_user_imports(iter_top_level_imports(source_text))
        if code := analyze_module(source_text, namespace):
            record_configuration_effects(_find_top_level_effects(code), code.digest)


def _find_top_level_effects(code: TopLevelCode) -> Iterator[ConfigurationEffect]:
    for unit in code.code_units:
        for effect in (*find_assignment_effects(unit), *_find_call_effects(unit, has_result=False)):
            if effect.is_certain:
                yield effect._replace(statements_digest=code.digest)


def _find_magic_package(magic_name: str) -> str:
    """Return the package that the magic configures, or an empty string if that is unknown."""
    if magic_name in SHELL_CONFIGURATION_MAGICS:
        return SHELL_PACKAGE
    return next(
        (
            package
            for package, traits in get_all_library_traits().items()
            if magic_name in traits.configuration_magics
        ),
        "",
    )


def is_replayable_magic(magic: MagicCall) -> bool:
    """Return whether `magic` only selects what a kernel has by default, as `%matplotlib inline` does."""
    package = _find_magic_package(magic.name)
    traits = get_library_traits(package)
    return (
        magic.is_static
        and magic.line.strip() == traits.default_magic_line
        and magic.name == traits.configuration_magics[0]
        and package not in configuration_log
    )


def _changes_observed_state(qualified_name: str) -> bool:
    module_name, _, function_name = qualified_name.rpartition(".")
    generator = get_loaded_entries(RANDOM_GENERATORS).get(module_name)
    if generator and function_name in generator.seed_function_names:
        return True
    pattern = get_library_traits(qualified_name).observed_state_pattern
    return bool(pattern and re.match(pattern, qualified_name))


def _find_call_effects(unit: CodeUnit, has_result: bool) -> Iterator[ConfigurationEffect]:
    for call in unit.facts.calls:
        if DISPLAY_CONFIGURATION_PATTERN.fullmatch(call.path[-1]):
            yield ConfigurationEffect(
                package=SHELL_PACKAGE,
                reason=CalledConfigurationFunction(call.path[-1]),
                is_certain=True,
                callback_references=find_callback_references(unit, call.arguments),
            )
        name = unit.resolve_library_name(call.path)
        if call.arguments and SEED_STATEMENT_PATTERN.match(str(getattr(call.arguments[0], "value", ""))):
            driver_name = name or type(unit.namespace.get(call.path[0])).__module__
            if (package := get_top_level_package(driver_name)) != BUILTINS_PACKAGE:
                yield ConfigurationEffect(package, CalledConfigurationFunction("setseed"), is_certain=False)
        if not name or name.startswith("builtins.") or _changes_observed_state(name):
            continue
        is_discarded = call.is_result_discarded and not (call.is_last_statement and has_result)
        callee = Callee(None, None) if call.is_chained else resolve_callee(name)
        is_certain = _classify_call_effect(name, call, callee, is_discarded or callee.returns_nothing)
        if is_certain is not None and not _mutates_first_argument(unit, call, callee):
            for target_name in (name, *_iter_patched_names(unit, call, name)):
                yield ConfigurationEffect(
                    package=get_top_level_package(target_name),
                    reason=CalledConfigurationFunction(".".join(call.path)),
                    is_certain=is_certain,
                    source_text=_get_constant_call_source(unit, call),
                    callback_references=find_callback_references(unit, call.arguments),
                )


def _iter_patched_names(unit: CodeUnit, call: CallSite, qualified_name: str) -> Iterator[str]:
    """Yield the library member that a call such as `mock.patch("json.dumps")` is told to replace."""
    if "patch" in qualified_name and call.arguments:
        target = call.arguments[0]
        name = (
            getattr(target, "value", None)
            if isinstance(target, ast.Constant)
            else unit.resolve_library_name(get_attribute_path(target))
        )
        if isinstance(name, str) and get_top_level_package(name) in sys.modules:
            yield name


def find_assignment_effects(unit: CodeUnit) -> Iterator[ConfigurationEffect]:
    """Yield an effect for each assignment in `unit` to a library's member that no observer records."""
    assignments = dict(unit.facts.member_assignments)
    for call in unit.facts.calls:
        if call.path in (("setattr",), ("delattr",)) and call.arguments:
            assignments[get_attribute_path(call.arguments[0])] = list(call.arguments[1:])
        elif (
            call.path[0] == "vars"
            and len(call.path) > 1
            and CONTAINER_MUTATOR_PATTERN.fullmatch(call.path[-1])
        ):
            owners = (other.arguments for other in unit.facts.calls if other.path == ("vars",))
            assignments |= {get_attribute_path(owner[0]): list(call.arguments) for owner in owners if owner}
    for path, value_nodes in assignments.items():
        for name in _resolve_assignment_target(unit, path):
            if not _changes_observed_state(name):
                yield ConfigurationEffect(
                    package=get_top_level_package(name),
                    reason=AssignedLibraryAttribute(".".join(path)),
                    is_certain=True,
                    callback_references=find_callback_references(unit, value_nodes),
                )


def _resolve_assignment_target(unit: CodeUnit, path: AttributePath) -> Iterator[str]:
    """Yield the qualified names of the library members that an assignment to `path` may change.

    If `path` starts with a built-in function, as in `getattr(module, name).size`, that function's argument is
    the owner. If the code never calls that built-in, its name is probably a parameter that shadows the
    built-in, and nothing is yielded.
    """
    if not (name := unit.resolve_library_name(path)):
        return
    if not name.startswith(f"{BUILTINS_PACKAGE}.{path[0]}"):
        yield name
        return
    for call in unit.facts.calls:
        if call.path == path[:1] and call.arguments:
            argument = call.arguments[0]
            owner_name = unit.resolve_library_name(get_attribute_path(argument))
            if call.path == ("__import__",):
                owner_name = str(getattr(argument, "value", BUILTINS_PACKAGE))
            elif call.path == ("type",) and isinstance(argument, ast.Name) and argument.id in unit.namespace:
                owner_name = get_library_qualified_name(type(unit.namespace[argument.id]))
            if owner_name and (call.path == ("__import__",) or not owner_name.startswith("builtins.")):
                yield owner_name


def _classify_call_effect(
    qualified_name: str, call: CallSite, callee: Callee, is_discarded: bool
) -> bool | None:
    """Return True if `call` certainly configures its library, False if it may, and None if it does not."""
    function_name = qualified_name.rpartition(".")[2]
    package = get_top_level_package(qualified_name)
    is_stateless = get_library_traits(package).is_stateless
    configures_new_object = call.is_chained and (is_stateless or not is_discarded)
    if name_patterns.LIBRARY_SETTER.matches(function_name) and not configures_new_object:
        return True if call.is_result_discarded or function_name[0].islower() else None
    if not (is_discarded or is_stateless or call.is_chained) and INITIALIZER_PATTERN.fullmatch(function_name):
        return False
    if callee.mutates_container:
        return True
    if callee.stores_argument:
        return is_discarded
    if not is_discarded or callee.has_drawn:
        return None
    if function_name in BACKGROUND_TASK_FUNCTIONS:
        return True
    if (
        (is_stateless and _is_stateless_receiver(callee.receiver))
        or NON_CONFIGURING_NAME_PATTERN.match(function_name)
        or any(map(SQL_COPY_TO_PATTERN.search, map(ast.unparse, call.arguments)))
    ):
        return None
    return package in STATEFUL_PACKAGES


def _is_stateless_receiver(receiver: object) -> bool:
    """Return whether `receiver` is a module, an immutable class or None, which means unknown.

    A function of such a receiver has no instance or class attributes in which to store state.
    """
    if isinstance(receiver, type):
        return bool(receiver.__flags__ & IMMUTABLE_TYPE_FLAG)
    return isinstance(receiver, ModuleType | None)


def _mutates_first_argument(unit: CodeUnit, call: CallSite, callee: Callee) -> bool:
    """Return whether `call` is assumed to mutate its first argument instead of the library.

    The call must have at least two arguments, or be a method of a new instance, as `Marker().add_to(map)` is.
    The first argument must be an instance of one of the library's classes, other than a singleton, or an
    array that is passed to a native function.
    """
    constructor = resolve_callee(unit.resolve_library_name(call.path[:-1]) or "") if call.is_chained else None
    if len(call.arguments) < (1 if constructor and isinstance(constructor.function, type) else 2):
        return False
    argument = unit.namespace.get(getattr(call.arguments[0], "id", ""))
    if callee.function and type(callee.function) is not FunctionType and is_array(argument):
        return True
    package = get_top_level_package(unit.resolve_library_name(call.path) or "")
    return (
        argument is not None
        and get_top_level_package(type(argument).__module__) == package
        and not get_library_qualified_name(argument)
    )


def _get_constant_call_source(unit: CodeUnit, call: CallSite) -> str:
    """Return the source of `call` if that text alone determines its effect, and otherwise "".

    The call must be a top-level statement that contains no other call, and every name in it must refer to a
    library, as in `logging.basicConfig(level=logging.INFO)`.
    """
    if not call.top_level_call:
        return ""
    nodes = list(ast.walk(call.top_level_call))
    has_nested_call = sum(isinstance(node, ast.Call) for node in nodes) > 1
    if has_nested_call or not all(
        unit.resolve_library_name((node.id,)) for node in nodes if isinstance(node, ast.Name)
    ):
        return ""
    return ast.unparse(call.top_level_call)
