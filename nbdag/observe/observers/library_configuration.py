"""Library configuration that no other observer records, such as `logging.basicConfig()`.

A task with a statement that configures a library always runs. The statement is also an input of every task
that uses the library, because the library now behaves differently.
"""

import re
import sys
from collections.abc import Collection, Iterator
from types import ModuleType

from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.observation import (
    LibraryConfigurationChanged,
    LibraryImportChanged,
    UnrestorableEffect,
    UsedSeededLibrary,
)
from nbdag.observe.audit_hooks import EventListeners
from nbdag.observe.configuration_effects import (
    find_configuration_effects,
    is_replayable_magic,
    record_module_effects,
)
from nbdag.observe.configuration_log import (
    INTERPRETER_PACKAGES,
    SEED_SUFFIX,
    SHELL_PACKAGE,
    USER_IMPORTS_KEY,
    compute_configuration_digests,
    configuration_log,
    executed_setters,
    find_configured_packages,
    get_top_level_package,
    later_imports,
    list_preceding_setters,
    pending_imports,
    user_imports,
)
from nbdag.observe.context import ObservationContext
from nbdag.observe.execution_trace import MESSAGING_PACKAGES
from nbdag.observe.extension_points import (
    DRAW_EVENT,
    RANDOM_GENERATORS,
    get_all_library_traits,
    get_library_traits,
    get_loaded_entries,
)
from nbdag.observe.library_mutation import (
    record_drawing_functions,
    resolve_callee,
    watch_library_writes,
)
from nbdag.observe.observers.package_versions import KERNEL_PACKAGES
from nbdag.observe.protocol import ObservationResult, Observer
from nbdag.serialization.snapshot import is_small_scalar


class LibraryConfigurationObserver(Observer[dict[str, str]]):
    """The observation maps each package that the task used to the digest of its configuration.

    A probable setter may have run although neither the task nor a node above it calls that setter now, as
    after the call was deleted. The names of such setters follow the digest, each after a space.

    `USER_IMPORTS_KEY` maps to two lines of module names, separated by spaces: the `user_imports` that
    preceded the task, and the task's own imports.
    """

    def __init__(self, context: ObservationContext, result: ObservationResult) -> None:
        super().__init__(context, result)
        # User modules are scanned for configuring statements before the task runs. A module that the task
        # itself imports is thus left out, because its statements are effects of the task and not inputs.
        record_module_effects()
        context.write_watcher = watch_library_writes(
            context.trace, context.expected_modules, context.code_units
        )

    def get_listeners(self) -> EventListeners:
        return {DRAW_EVENT: record_drawing_functions}

    def collect_observation(self) -> dict[str, str] | None:
        for effect in find_configuration_effects(self.context):
            reasons = self.result.uncacheable_reasons if effect.is_certain else self.result.external_effects
            reasons.append(UnrestorableEffect(effect.reason))
        packages = {
            *INTERPRETER_PACKAGES,
            *self.context.reached_packages,
            *self.context.trace.unreported_modules,
        }
        if self.context.displayed_output:
            packages.add(SHELL_PACKAGE)
        if self.context.uses_plotting:
            packages.update(
                package for package, traits in get_all_library_traits().items() if traits.is_plotting_backend
            )
        for package in find_configured_packages(packages):
            is_seeded = any(entry_key.endswith(SEED_SUFFIX) for entry_key in configuration_log[package])
            if (
                is_seeded
                and not _has_generator_without_seed_function(package)
                and self._may_use_seed(package)
            ):
                self.result.external_effects.append(UsedSeededLibrary(package))
        observation = compute_configuration_digests(sorted(packages))
        for package in executed_setters.keys() & packages:
            setter_names = executed_setters[package].difference(
                list_preceding_setters(package), (name for name, _ in self.context.resolved_calls)
            )
            observation[package] = " ".join((observation[package], *sorted(setter_names)))
        observation[USER_IMPORTS_KEY] = _describe_user_imports(self.context.requested_modules)
        return observation

    def _may_use_seed(self, package: str) -> bool:
        """Return False if the task reaches `package` only by calls that match its `deterministic_pattern`."""
        context = self.context
        pattern = get_library_traits(package).deterministic_pattern
        if not pattern or any(
            package in snapshot.packages and not isinstance(snapshot.value, ModuleType)
            for snapshot in (*context.inputs.values(), *context.outputs.values())
        ):
            return True
        names = [name for name, _ in context.resolved_calls if name]
        for unit in context.code_units:
            passed_names = filter(None, map(unit.resolve_library_name, unit.facts.passed_paths))
            names += (name for name in passed_names if not is_small_scalar(resolve_callee(name).function))
        # A library that is not declared stateless may call `package` on behalf of the task.
        return not all(
            re.match(pattern, name)
            if (callee_package := get_top_level_package(name)) == package
            else callee_package in sys.stdlib_module_names or get_library_traits(callee_package).is_stateless
            for name in names
        )

    @staticmethod
    def find_changes(observation: dict[str, str]) -> Iterator[Reason]:
        return _find_changes_in_packages(observation, observation)

    @staticmethod
    def find_change_in_packages(observation: dict[str, str], packages: Collection[str]) -> Reason | None:
        return next(_find_changes_in_packages(observation, sorted(observation.keys() & packages)), None)

    @staticmethod
    def accept_code_edits(observation: dict[str, str]) -> dict[str, str]:
        record_module_effects()
        find_configured_packages(observation)
        own_imports = observation.get(USER_IMPORTS_KEY, "").partition("\n")[2].split()
        return compute_configuration_digests(observation) | {
            USER_IMPORTS_KEY: _describe_user_imports(own_imports)
        }


class ReplayableMagicObserver(Observer[list[tuple[str, str]]]):
    """Records the name and line of magics such as `%matplotlib inline`, which are safe to run again."""

    def collect_observation(self) -> list[tuple[str, str]] | None:
        magics = [
            (magic.name, magic.line.strip())
            for unit in self.context.code_units
            for magic in unit.facts.magic_calls
            if is_replayable_magic(magic)
        ]
        return list(dict.fromkeys(magics)) if magics else None

    @staticmethod
    def replay_effects(observation: list[tuple[str, str]]) -> None:
        for name, line in observation:
            sys.modules[SHELL_PACKAGE].get_ipython().run_line_magic(name, line)


def _describe_user_imports(own_imports: Collection[str]) -> str:
    other_imports = (name for name in user_imports if name not in own_imports)
    return f"{' '.join(other_imports)}\n{' '.join(own_imports)}"


def _find_changes_in_packages(observation: dict[str, str], packages: Collection[str]) -> Iterator[Reason]:
    record_module_effects()
    find_configured_packages(packages)
    for package, current_digest in compute_configuration_digests(packages).items():
        value = observation[package]
        if package == USER_IMPORTS_KEY:
            yield from _find_import_changes(value, observation)
        elif current_digest != value:
            digest, *setter_names = value.split(" ")
            if digest != current_digest or not executed_setters.get(package, set()).issuperset(setter_names):
                yield LibraryConfigurationChanged(package)


def _find_import_changes(recorded_text: str, packages: Collection[str]) -> Iterator[Reason]:
    """Yield a reason for each added or removed import that may change one of the task's `packages`.

    `recorded_text` is a result of `_describe_user_imports`.
    """
    recorded_names, own_imports = map(str.split, recorded_text.split("\n"))
    added_names = user_imports.keys() - later_imports - {*recorded_names, *own_imports}
    removed_names = [
        name
        for name in recorded_names
        if not (name in user_imports or name in pending_imports or name in sys.modules)
    ]
    if not (added_names or removed_names):
        return
    from nbdag.observe.import_effects import find_extended_packages  # deferred for start-up time

    for name in (*sorted(added_names), *removed_names):
        extended_packages = set(find_extended_packages(name))
        package = name.partition(".")[0]
        # If the task ran the code of a package that is no longer imported, that package may have been a
        # plug-in, however it registered itself.
        if name in removed_names and not (
            package in sys.modules or package in own_imports or package in get_all_library_traits()
        ):
            extended_packages.add(package)
        if (
            changed_packages := extended_packages.intersection(packages)
            - KERNEL_PACKAGES
            - MESSAGING_PACKAGES
        ):
            yield LibraryImportChanged(name, min(changed_packages))


def _has_generator_without_seed_function(package: str) -> bool:
    """Return whether `package` has a registered `RandomGenerator` with no `seed_function_names`.

    A call that seeds such a generator, such as `Faker.seed(0)`, is entered in `configuration_log`. Tasks that
    use the package remain cacheable, because `RandomStateObserver` records the generator's state.
    """
    return any(
        get_top_level_package(module_name) == package and not generator.seed_function_names
        for module_name, generator in get_loaded_entries(RANDOM_GENERATORS).items()
    )
