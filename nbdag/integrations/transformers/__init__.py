"""The integration for Transformers.

A `GenerationConfig` keeps the `hash` that it had when it was loaded, to detect later changes. That hash
differs between processes, so it would give every generative model a new fingerprint after a restart.
"""

from typing import Any

from nbdag.integrations import REDUCERS
from nbdag.serialization.reduction import NEW_OBJECT, Reduction
from nbdag.serialization.tags import register_tags

# private API: transformers:GenerationConfig()._original_object_hash
HASH_ATTRIBUTE = "_original_object_hash"


def set_generation_state(config: Any, state: dict[str, Any]) -> None:
    """Set the attributes of `config`. `state[HASH_ATTRIBUTE]` says whether `config` was unmodified."""
    vars(config).update(state)
    setattr(config, HASH_ATTRIBUTE, hash(config) if state[HASH_ATTRIBUTE] else None)


def _reduce_generation_config(config: Any) -> Reduction | None:
    if HASH_ATTRIBUTE not in vars(config):
        return None
    state = vars(config) | {HASH_ATTRIBUTE: getattr(config, HASH_ATTRIBUTE) == hash(config)}
    return NEW_OBJECT, (type(config),), state, None, None, set_generation_state


REDUCERS.register("transformers.GenerationConfig", _reduce_generation_config)
register_tags({"generation_state": set_generation_state})
