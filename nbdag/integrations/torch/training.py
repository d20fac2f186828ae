"""Pickles PyTorch's `nn.Module`, `Optimizer` and `Generator` objects with all of their state."""

import sys
import weakref
from typing import Any

from nbdag.integrations import REDUCERS, STATE_OVERWRITERS
from nbdag.serialization.instance_attributes import reduce_to_instance_dict
from nbdag.serialization.reconstructors import create_uninitialized_instance, update_instance_dict
from nbdag.serialization.reduction import Reduction
from nbdag.serialization.tags import register_tags


def create_optimizer(cls: type) -> Any:
    optimizer: Any = object.__new__(cls)
    optimizer._patch_step_function()  # private API: torch.optim:Optimizer._patch_step_function
    # The attributes are cleared so that unpickling sets each one in its original order, which affects the
    # fingerprint.
    vars(optimizer).clear()
    return optimizer


def _reduce_optimizer(optimizer: Any) -> Reduction:
    """Reduce `optimizer` with its whole `__dict__`.

    The `__dict__` includes the hooks, and the wrapper around `step` that a learning rate scheduler installs
    and later checks for.
    """
    # A wrapper around another optimizer may skip `Optimizer.__init__`. Its `step` must then stay unpatched.
    # private API: torch.optim:Optimizer()._optimizer_step_pre_hooks
    is_initialized = "_optimizer_step_pre_hooks" in vars(optimizer)
    constructor = create_optimizer if is_initialized else create_uninitialized_instance
    return constructor, (type(optimizer),), vars(optimizer), None, None, update_instance_dict


def _reduce_optimizer_reference(reference: weakref.ref[Any]) -> Reduction | None:
    """Reduce the weak reference through which a scheduler's `step` wrapper reaches its optimizer."""
    optimizer = reference()
    is_optimizer = issubclass(type(optimizer), sys.modules["torch"].optim.Optimizer)
    return (weakref.ref, (optimizer,)) if is_optimizer else None


def _inherits_module_pickling(cls: type) -> bool:
    module_class = sys.modules["torch"].nn.Module
    names = "__getstate__", "__reduce__", "__reduce_ex__"
    return all(getattr(cls, name) is getattr(module_class, name) for name in names)


def _overwrite_generator(target: Any, source: Any) -> None:
    target.set_state(source.get_state())


REDUCERS.register("torch.Module", reduce_to_instance_dict, predicate=_inherits_module_pickling)
REDUCERS.register("torch.Optimizer", _reduce_optimizer)
REDUCERS.register(weakref.ref, _reduce_optimizer_reference, inherited=False)
STATE_OVERWRITERS.register("torch.Generator", _overwrite_generator)
register_tags({"torch_optimizer": create_optimizer})
