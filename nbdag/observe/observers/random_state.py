"""Global random generators. Only a seeded generator is an input and an output of a task."""

import marshal
import random
import sys
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from functools import wraps
from importlib import import_module
from typing import Any, TypedDict

from nbdag.core.patches import PatchSet
from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.observation import DrewUnseededRandomNumbers, RandomStateChanged
from nbdag.observe.audit_hooks import EventArguments, EventListeners
from nbdag.observe.context import ObservationContext
from nbdag.observe.extension_points import (
    RANDOM_GENERATORS,
    GeneratorState,
    RandomGenerator,
    get_loaded_entries,
)
from nbdag.observe.instrumentation import IMPORT_EVENT
from nbdag.observe.protocol import ObservationResult, Observer, merge_nested_mappings
from nbdag.observe.resources import Resource, ResourceType
from nbdag.serialization.digest_cache import compute_digest

SEED_EVENT = "nbdag.seed"
# This group of a `ProcessState` holds the result of `read_generator_states`.
RANDOM_STATE_GROUP = "generators"
STATE_GETTER_NAMES = ("getstate", "get_state", "get_rng_state")

RANDOM_GENERATORS.register(
    random.__name__,
    RandomGenerator(
        seed_function_names=("seed", "setstate"),
        get_state=lambda module: module.getstate(),
        set_state=lambda module, state: module.setstate(state),
        reseed=lambda module: module.seed(),
    ),
)

seeded_modules: set[str] = set()
_wrapped_modules: set[str] = set()
_seed_patches = PatchSet()


class RandomStateObservation(TypedDict):
    # Each generator that the task drew from maps to the digest of its initial state, or to None if it was
    # unseeded.
    initial_digests: dict[str, str | None]
    final_states: dict[str, GeneratorState]  # Only seeded generators that the task changed are listed.


class RandomStateObserver(Observer[RandomStateObservation]):
    merge_observations = staticmethod(merge_nested_mappings)

    def __init__(self, context: ObservationContext, result: ObservationResult) -> None:
        super().__init__(context, result)
        self.initial_states = context.initial_settings[RANDOM_STATE_GROUP]
        self.module_count = len(sys.modules)
        self.states_after_import: dict[str, GeneratorState] = {}
        # The module name of each generator that the task seeded maps to whether the task drew from the
        # generator before that.
        self.drew_before_seeding: dict[str, bool] = {}

    def get_listeners(self) -> EventListeners:
        return {SEED_EVENT: self._on_seed, IMPORT_EVENT: self._on_import}

    def collect_observation(self) -> RandomStateObservation | None:
        initial_digests: dict[str, str | None] = {}
        final_states = {}
        inspects_state = self.context.uses_any_attribute(STATE_GETTER_NAMES)
        for module_name, (final_state, is_seeded) in self.context.final_settings[RANDOM_STATE_GROUP].items():
            initial_state, was_seeded = self.initial_states.get(module_name, (None, False))
            has_changed = initial_state != final_state
            has_drawn = self.drew_before_seeding.get(module_name, has_changed and initial_state is not None)
            if has_drawn or inspects_state or initial_state is None:
                initial_digests[module_name] = _compute_state_digest(initial_state) if was_seeded else None
            if has_drawn and not was_seeded and final_state != self.states_after_import.get(module_name):
                self.result.nondeterminism_sources.append(DrewUnseededRandomNumbers())
            if is_seeded and (has_changed or module_name in self.drew_before_seeding):
                final_states[module_name] = final_state
        if not (initial_digests or final_states):
            return None
        return RandomStateObservation(initial_digests=initial_digests, final_states=final_states)

    @staticmethod
    def find_changes(observation: RandomStateObservation) -> Iterator[Reason]:
        # `install_seed_wrappers` also adds a newly imported library to `seeded_modules` if an earlier seed
        # cannot be ruled out, so it must precede `_is_seeded`.
        install_seed_wrappers()
        for module_name, digest in observation["initial_digests"].items():
            state = _get_state(module_name) if _is_seeded(module_name) else None
            if _compute_state_digest(state) != digest:
                yield RandomStateChanged(module_name)

    @staticmethod
    def iter_read_resources(observation: RandomStateObservation) -> Iterator[Resource]:
        return (
            Resource(ResourceType.RANDOM_STATE, name)
            for name, digest in observation["initial_digests"].items()
            if digest
        )

    @staticmethod
    def iter_written_resources(observation: RandomStateObservation) -> Iterator[Resource]:
        return (Resource(ResourceType.RANDOM_STATE, name) for name in observation["final_states"])

    @staticmethod
    def replay_effects(observation: RandomStateObservation) -> None:
        for module_name, state in observation["final_states"].items():
            restore_generator_state(module_name, state, is_seeded=True)

    def _on_import(self, _arguments: EventArguments) -> None:
        """Record each generator's state after an import.

        The random numbers that a module draws while it is imported are then not reported as the task's
        unseeded draws.
        """
        if self.module_count != len(sys.modules):
            self.module_count = len(sys.modules)
            self.states_after_import = {name: state for name, (state, _) in read_generator_states().items()}

    def _on_seed(self, arguments: EventArguments) -> None:
        (module_name,) = arguments
        if module_name not in self.drew_before_seeding:
            initial_state, _ = self.initial_states.get(module_name, (None, False))
            self.drew_before_seeding[module_name] = _get_state(module_name) != initial_state


def read_generator_states() -> dict[str, tuple[GeneratorState, bool]]:
    """Return the state of each imported generator, and whether it is seeded, by module name."""
    return {
        module_name: (generator.get_state(module), _is_seeded(module_name))
        for module_name, generator in tuple(get_loaded_entries(RANDOM_GENERATORS).items())
        if (module := sys.modules.get(module_name))
    }


def restore_generator_state(module_name: str, state: GeneratorState, is_seeded: bool) -> None:
    module = import_module(module_name)
    RANDOM_GENERATORS.get_entries()[module_name].set_state(module, state)
    _set_seeded(module_name, is_seeded)


def unseed_generators(kept_modules: Container[str] = ()) -> None:
    """Reseed the seeded generators from entropy, except those of `kept_modules`, and forget all seeds."""
    for module_name, generator in get_loaded_entries(RANDOM_GENERATORS).items():
        if _is_seeded(module_name) and module_name not in kept_modules and module_name in sys.modules:
            generator.reseed(sys.modules[module_name])
    seeded_modules.clear()


def install_seed_wrappers() -> None:
    """Wrap the seed functions of imported generators, so that each call updates `seeded_modules`.

    A generator's state alone does not show whether the generator was seeded.
    """
    _wrap_generators(RANDOM_GENERATORS.get_entries())


def _wrap_generators(generators: Mapping[str, RandomGenerator]) -> None:
    for module_name, generator in tuple(generators.items()):
        if module_name not in _wrapped_modules and (module := sys.modules.get(module_name)):
            _wrapped_modules.add(module_name)
            # The cell that imported the library may have seeded its generator before this point. Without a
            # `was_seeded` function that cannot be detected, so the generator is assumed to be seeded.
            if not generator.was_seeded and module is not random:
                seeded_modules.add(module_name)
            for name in generator.seed_function_names:
                _seed_patches.set_attribute(
                    module, name, _wrap_seed_function(module_name, getattr(module, name))
                )


def remove_seed_wrappers() -> None:
    _seed_patches.restore()
    _wrapped_modules.clear()


def detect_earlier_seeding(executed_sources: Iterable[str]) -> None:
    """Treat `random` as seeded if `executed_sources`, which ran before nbdag loaded, may have seeded it."""
    if not _wrapped_modules and any(
        "seed" in source.lower() or "setstate" in source for source in executed_sources
    ):
        seeded_modules.add(random.__name__)
    # Only the generators of built-in integrations are wrapped here. `install_seed_wrappers` wraps those of
    # third-party integrations later.
    _wrap_generators(RANDOM_GENERATORS.get_built_in_entries())


def _get_state(module_name: str) -> GeneratorState | None:
    generator = get_loaded_entries(RANDOM_GENERATORS).get(module_name)
    module = sys.modules.get(module_name)
    return generator.get_state(module) if generator and module else None


def _is_seeded(module_name: str) -> bool:
    if module_name in seeded_modules:
        return True
    generator = get_loaded_entries(RANDOM_GENERATORS).get(module_name)
    module = sys.modules.get(module_name)
    return bool(generator and generator.was_seeded and module and generator.was_seeded(module))


def _set_seeded(module_name: str, is_seeded: bool) -> None:
    if is_seeded:
        seeded_modules.add(module_name)
    else:
        seeded_modules.discard(module_name)


def _compute_state_digest(state: GeneratorState | None) -> str | None:
    # Version 2 of the `marshal` format has no back references, so equal states give equal bytes.
    return compute_digest(marshal.dumps(state, 2)) if state else None


def _wrap_seed_function(module_name: str, seed_function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(seed_function)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        sys.audit(SEED_EVENT, module_name)
        _set_seeded(module_name, any(argument is not None for argument in (*arguments, *keywords.values())))
        return seed_function(*arguments, **keywords)

    # `pickle` stores a function as its `__module__` and `__qualname__`, and fails unless those names lead to
    # the same object, which is now `wrapper`.
    wrapper.__module__ = module_name
    wrapper.__qualname__ = seed_function.__name__
    return wrapper
