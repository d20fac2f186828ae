"""Decide whether a cached task's side effects can be replayed later, just before other code runs."""

import sys
from collections.abc import Collection

from nbdag.core.reasons import observation as reasons
from nbdag.core.reasons.base import Reason
from nbdag.observe.observations import Observations, list_user_modules, list_written_settings
from nbdag.observe.observer_table import load_observer_type
from nbdag.observe.observers.library_options import WARNINGS_GROUP
from nbdag.observe.process_settings import ARGV_GROUP, PATHS_GROUP
from nbdag.observe.protocol import Observer
from nbdag.observe.resources import Resource, ResourceType

# These are the keys of the observers whose replay changes only this process, so that a delay is invisible
# until other code runs here.
LAZILY_REPLAYED_KEYS = frozenset({"environment", "figures", "imports", "magics", "options", "random_state"})
# The cache lookup of a later task resolves paths and modules through these settings, so a change to one of
# them must be replayed immediately.
LOOKUP_SETTINGS = frozenset(Resource(ResourceType.OPTIONS, name) for name in (PATHS_GROUP, ARGV_GROUP))


def can_replay_lazily(observations: Observations) -> bool:
    """Return whether the replay of `observations` can wait until other code runs.

    A task that imports a user module cannot wait, because the module's file may be edited in the meantime.
    """
    return (
        all(key in LAZILY_REPLAYED_KEYS or not _has_effects_to_replay(key) for key in observations)
        and not list_user_modules(observations)
        and LOOKUP_SETTINGS.isdisjoint(list_written_settings(observations))
    )


def may_import_library(observations: Observations) -> bool:
    """Return whether restoring a task with `observations` may import a module of a third-party package."""
    module_names = observations["imports"]["imported_modules"] if "imports" in observations else ()
    return "figures" in observations or any(
        name not in sys.modules and name.partition(".")[0] not in sys.stdlib_module_names
        for name in module_names
    )


def is_change_of_settings(change: Reason, settings: Collection[Resource]) -> bool:
    """Return whether `change`, a reason why an observation no longer holds, concerns one of `settings`."""
    match change:
        case reasons.EnvironmentVariableChanged(name):
            return Resource(ResourceType.ENVIRONMENT_VARIABLE, name) in settings
        case reasons.LibraryOptionChanged(group_name):
            return Resource(ResourceType.OPTIONS, group_name) in settings
        case reasons.RandomStateChanged(module_name):
            return Resource(ResourceType.RANDOM_STATE, module_name) in settings
        case reasons.WarningsUnsuppressed():
            return Resource(ResourceType.OPTIONS, WARNINGS_GROUP) in settings
    return False


def _has_effects_to_replay(key: str) -> bool:
    observer_type = load_observer_type(key)
    return (observer_type.replay_effects, observer_type.finish_replay) != (
        Observer.replay_effects,
        Observer.finish_replay,
    )
