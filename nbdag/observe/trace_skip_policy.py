"""Select the library functions that a trace may assume to have run, instead of recording them again.

The assumption must add almost no input to the task. For example, a task that refers to pandas depends on the
version of pandas, whichever of its functions the task calls.
"""

import sys
from collections.abc import Collection
from types import CodeType

from nbdag.observe.code_units import CodeUnit
from nbdag.observe.context import PLOTTING_ATTRIBUTES
from nbdag.observe.execution_trace import SkipPolicy
from nbdag.observe.extension_points import (
    SETTING_GROUPS,
    get_all_library_traits,
    get_library_traits,
    get_loaded_entries,
    may_keep_unobserved_state,
)

# These standard modules implement the language's own protocols, so nearly every library and the kernel call
# them. If a task is wrongly assumed to have called one, the task only gains a dependency on the statements
# that configure that module, and such statements are rare.
RUNTIME_MODULES = frozenset(
    """
    _collections_abc _py_warnings _weakrefset abc annotationlib array ast builtins collections contextlib copy
    copyreg dataclasses dis enum functools genericpath importlib inspect itertools keyword math numbers
    operator os posixpath re string sys textwrap threading types typing warnings weakref
    """.split()  # noqa: SIM905
)

# The shell and the kernel call these packages while a cell runs, so a cell's trace lists them in any case.
SHELL_PACKAGES = frozenset({"IPython", "asyncio", "hmac", "json", "queue", "selectors"})


def create_skip_policy(expected_packages: Collection[str], code_units: Collection[CodeUnit]) -> SkipPolicy:
    """Return the policy for `code_units`, which refer to `expected_packages`.

    The policy skips `RUNTIME_MODULES`, and each stateless third-party package among `expected_packages`
    together with its `required_packages`. A third-party package must already be imported, so that its
    integration is loaded. A member of `expected_packages` that may keep unobserved state is never skipped,
    because `LibraryWriteWatcher` must see that package's functions start.
    """
    if any(not PLOTTING_ATTRIBUTES.isdisjoint(unit.facts.attributes) for unit in code_units):
        backends = (name for name, traits in get_all_library_traits().items() if traits.is_plotting_backend)
        expected_packages = [*expected_packages, *backends]
    packages = set(RUNTIME_MODULES)
    if any(unit.global_names is None for unit in code_units):  # Only a function's unit has `global_names`.
        packages |= SHELL_PACKAGES
    for package in expected_packages:
        if may_keep_unobserved_state(package):
            packages.discard(package)
        elif package not in sys.stdlib_module_names and (traits := get_library_traits(package)).is_stateless:
            packages.update(filter(sys.modules.__contains__, (package, *traits.required_packages)))
    return SkipPolicy(frozenset(packages), _is_skippable_function)


def _is_skippable_function(code: CodeType, package: str, module_names: Collection[str]) -> bool:
    """Return whether to skip `code`, which is part of `package` and names the standard `module_names`."""
    if any(name not in RUNTIME_MODULES and may_keep_unobserved_state(name) for name in module_names):
        return False
    group = get_loaded_entries(SETTING_GROUPS).get(package)
    return not (group and group.reads_options and group.reads_options(code))
