"""The interface of an observer, and the result that observers fill in."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar

from nbdag.core.reasons.base import Reason
from nbdag.observe.audit_hooks import EventListeners
from nbdag.observe.context import ObservationContext
from nbdag.observe.resources import Resource


class ObservationResult:
    """What a task read and changed outside the namespace. A reason may occur more than once."""

    __slots__ = ("external_effects", "nondeterminism_sources", "observations", "uncacheable_reasons")

    def __init__(self) -> None:
        self.observations: dict[str, Any] = {}  # Each observer's key maps to data of built-in types.
        # These reasons prevent reuse of the result unless the task opts in, as with `ttl=`.
        self.external_effects: list[Reason] = []
        self.uncacheable_reasons: list[Reason] = []  # These reasons always prevent reuse.
        # These reasons explain why another run could give other values.
        self.nondeterminism_sources: list[Reason] = []


class Observer[Observation]:
    """Records one type of input or effect. Only the observer knows the structure of its `Observation`.

    An instance is created just before the task runs. The static methods answer questions about a stored
    observation, possibly in another process. By default, they report no change, resource or effect.
    """

    # This is True if the observed state can change between tasks without any cell changing it.
    observes_external_state: ClassVar[bool] = False

    def __init__(self, context: ObservationContext, result: ObservationResult) -> None:
        self.context = context
        self.result = result

    def get_listeners(self) -> EventListeners:
        """Return a listener for each audit event. A listener receives the event's arguments as one tuple."""
        return {}

    def collect_observation(self) -> Observation | None:
        """Return the plain data to store, if any, and add reasons to `self.result`."""
        raise NotImplementedError

    @staticmethod
    def find_changes(observation: Observation) -> Iterator[Reason]:
        """Yield each difference between `observation` and the current state."""
        return iter(())

    @staticmethod
    def read_signatures(observation: Observation) -> list[object]:
        """Return cheap values that differ between two calls if an observed resource changed in between."""
        return []

    @staticmethod
    def iter_read_resources(observation: Observation) -> Iterable[Resource]:
        return ()

    @staticmethod
    def iter_written_resources(observation: Observation) -> Iterable[Resource]:
        return ()

    @staticmethod
    def replay_effects(observation: Observation) -> None:
        """Repeat the task's effects, before its values are loaded."""

    @staticmethod
    def finish_replay(observation: Observation) -> None:
        """Repeat the remaining effects, after loading the task's values, which may import libraries."""

    @staticmethod
    def merge_observations(merged: Observation | None, observation: Observation) -> Observation | None:
        """Add the `observation` of one item of a `map=` task to `merged`, and return the result.

        `merged` is None for the first item, and is otherwise updated in place. A result of None means that
        the whole task keeps no observation of this observer.
        """
        return None

    @staticmethod
    def accept_code_edits(observation: Observation) -> Observation:
        """Return `observation` with the digests of user code and configuration set to their current values.

        This method is called when the user accepts an edit, so that the stored result stays valid.
        """
        return observation


def merge_nested_mappings(merged: Any, observation: Mapping[Any, Any]) -> Any:
    """Add the missing keys of `observation` to the dictionary `merged` (or to a new one), at every depth."""
    merged = {} if merged is None else merged
    for key, value in observation.items():
        if isinstance(value, Mapping):
            merged[key] = merge_nested_mappings(merged.get(key), value)
        else:
            merged.setdefault(key, value)
    return merged
