"""NumPy's print options, floating-point error modes and global random generator."""

import sys
from typing import Any

from nbdag.observe.context import ObservationContext
from nbdag.observe.execution_trace import get_library_module_name
from nbdag.observe.extension_points import (
    RANDOM_GENERATORS,
    SETTING_GROUPS,
    GeneratorState,
    RandomGenerator,
    SettingGroup,
    SettingValues,
)
from nbdag.observe.process_settings import DefaultSetting

PRINTING_MODULE = "numpy._core.arrayprint"
PRINT_DEFAULTS = {
    "edgeitems": 3,
    "threshold": 1000,
    "floatmode": "maxprec",
    "precision": 8,
    "suppress": False,
    "linewidth": 75,
    "nanstr": "nan",
    "infstr": "inf",
    "sign": "-",
    "legacy": False,
}
ERROR_DEFAULTS = {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"}
OPTION_DEFAULTS = PRINT_DEFAULTS | ERROR_DEFAULTS


def _read_options(numpy: Any) -> SettingValues:
    options = numpy.get_printoptions() | numpy.geterr()
    return {name: value for name, value in options.items() if value != OPTION_DEFAULTS.get(name)}


def _write_option(numpy: Any, name: str, value: Any) -> None:
    if value is DefaultSetting:
        value = OPTION_DEFAULTS.get(name)
    if name in ERROR_DEFAULTS:
        numpy.seterr(**{name: value})
    else:  # `set_printoptions` clears the formatter unless it is passed again.
        numpy.set_printoptions(**{"formatter": numpy.get_printoptions()["formatter"], name: value})


def _uses_third_party_package(context: ObservationContext) -> bool:
    """Return whether the task uses any third-party package, since any of them may compute with NumPy."""
    return not context.packages <= sys.stdlib_module_names


def _find_unread_options(context: ObservationContext) -> str:
    """Return a regular expression for the print options that the task cannot have read.

    The pattern is empty if the task ran code of `numpy._core.arrayprint`, the module that reads the print
    options. The pattern never matches the option `legacy`, which native code also reads to print a scalar.
    """
    if PRINTING_MODULE in context.trace.library_modules:
        return ""
    return "|".join(sorted({*PRINT_DEFAULTS, "formatter"} - {"legacy"}))


def _get_random_state(module: Any) -> GeneratorState:
    algorithm, key_array, *remaining_fields = module.get_state()
    return algorithm, key_array.tobytes(), *remaining_fields


def _set_random_state(module: Any, state: Any) -> None:
    algorithm, key_bytes, *remaining_fields = state
    module.set_state((algorithm, memoryview(key_bytes).cast("I").tolist(), *remaining_fields))


SETTING_GROUPS.register(
    "numpy",
    SettingGroup(
        "numpy",
        _read_options,
        _write_option,
        affects_task=_uses_third_party_package,
        find_unread_options=_find_unread_options,
        reads_options=lambda code: get_library_module_name(code.co_filename) == PRINTING_MODULE,
    ),
)
RANDOM_GENERATORS.register(
    "numpy.random",
    RandomGenerator(
        seed_function_names=("seed", "set_state"),
        get_state=_get_random_state,
        set_state=_set_random_state,
        # After `module.seed()`, `was_seeded` would still be true.
        reseed=lambda module: module.set_bit_generator(module.MT19937()),
        # `numpy.random.seed` sets `seed_seq` to None.
        was_seeded=lambda module: module.get_bit_generator().seed_seq is None,
    ),
)
