"""The integration for Accelerate, which lets a `Trainer` of Transformers be stored.

All instances of one of Accelerate's state classes have the same `__dict__`, which is global to the process.
A loaded instance shares that dict too. Loading fills an empty dict, and fails if the dict has other content.
"""

import pickle
from typing import Any

from nbdag.integrations import REDUCERS, STATE_OVERWRITERS, UnpicklableValueError
from nbdag.serialization.reduction import Reduction
from nbdag.serialization.tags import register_tags

# This attribute holds weak references to the data loaders that are being iterated. A training loop that stops
# at its last step leaves its loader there, and the next loader to be iterated takes precedence.
# private API: accelerate.state:GradientState()._dataloader_references_ref
ACTIVE_LOADERS_ATTRIBUTE = "_dataloader_references_ref"


def rebuild_shared_state(cls: Any, items: tuple[tuple[str, Any], ...]) -> Any:
    state = object.__new__(cls)
    state.__dict__ = cls._shared_state  # private API: accelerate.state:PartialState._shared_state
    if not vars(state):
        vars(state).update(items)
        if hasattr(cls, "dataloader_references"):
            state.dataloader_references = [None]
    elif dict(_list_items(state)) != dict(items):
        raise pickle.UnpicklingError(f"`{cls.__name__}` of Accelerate has other settings")
    return state


def _reduce_shared_state(state: Any) -> Reduction:
    if vars(state).get("distributed_type", "NO") != "NO":
        raise UnpicklableValueError("the state of a distributed run")
    return rebuild_shared_state, (type(state), _list_items(state))


def _keep_shared_state(_target: Any, _source: Any) -> None:
    """Copy nothing, because `_source` was loaded with the same `__dict__` as `_target`."""


def _list_items(state: Any) -> tuple[tuple[str, Any], ...]:
    return tuple(item for item in vars(state).items() if item[0] != ACTIVE_LOADERS_ATTRIBUTE)


for _class_name in ("AcceleratorState", "GradientState", "PartialState"):
    REDUCERS.register(f"accelerate.{_class_name}", _reduce_shared_state, inherited=False)
    STATE_OVERWRITERS.register(f"accelerate.{_class_name}", _keep_shared_state, inherited=False)
register_tags({"accelerate_state": rebuild_shared_state})
