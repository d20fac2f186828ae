"""Pickles PyTorch tensors as NumPy arrays on their memory.

PyTorch's default pickle contains a memory address, which would make fingerprints unstable. It also loses a
tensor's gradient, its autograd graph, and the information about which tensors are views of others.
"""

import sys
import weakref
from collections.abc import Sequence
from functools import cache
from typing import Any

from nbdag.integrations import REDUCERS, UnpicklableValueError
from nbdag.serialization.extension_points import (
    GROUP_RECORDERS,
    INTERNING_PREDICATES,
    NATIVE_ATTRIBUTE_GETTERS,
    NATIVE_REFERENT_GETTERS,
    VALUE_KINDS,
    ValueKind,
)
from nbdag.serialization.reconstructors import set_attributes
from nbdag.serialization.reduction import Reduction
from nbdag.serialization.tags import register_tags

# These attributes are assignable, but are not in `__dict__`.
LEAF_TENSOR_ATTRIBUTES = ("requires_grad", "grad")
# `register_hook` and `register_post_accumulate_grad_hook` keep their functions in these attributes.
# private API: torch:Tensor._backward_hooks
# private API: torch:Tensor._post_accumulate_grad_hooks
HOOK_ATTRIBUTES = ("_backward_hooks", "_post_accumulate_grad_hooks")
MAX_AUTOGRAD_NODES_SEARCHED = 100

# A tensor's id maps to its memory layout when it was last pickled, and to the array on that memory.
_arrays_by_tensor_id: dict[int, tuple[object, Any]] = {}


def rebuild_tensor(
    array: Any, cls: Any, dtype_name: str, device: str, grad_fn_name: str | None, is_inference: bool = False
) -> Any:
    """Return a tensor that uses the memory of `array`.

    `grad_fn_name` is the class name of the original tensor's `grad_fn`, or None if there was no `grad_fn`. A
    tensor with a `grad_fn` is stored only after `backward` has freed its autograd graph. `is_inference` is
    true if the original tensor was created under `torch.inference_mode`.
    """
    torch = sys.modules["torch"]
    if is_inference:
        with torch.inference_mode():
            return rebuild_tensor(array, cls, dtype_name, device, grad_fn_name)
    dtype = getattr(torch, dtype_name.removeprefix("torch."))
    tensor = torch.from_numpy(array).view(dtype).to(device).detach()
    if grad_fn_name:
        return _create_freed_autograd_function(grad_fn_name).apply(tensor.requires_grad_())
    return tensor if cls is torch.Tensor else cls(tensor, requires_grad=False)


def _reduce_tensor(tensor: Any) -> Reduction | None:
    """Return None for a tensor that no array can represent, such as a sparse tensor."""
    torch = sys.modules["torch"]
    grad_fn = tensor.grad_fn
    if grad_fn and not _is_autograd_graph_freed(grad_fn):
        raise UnpicklableValueError("a tensor whose gradient can still be taken")
    is_dense = tensor.layout is torch.strided and not (tensor.is_quantized or tensor.is_nested)
    if not is_dense or tensor.is_conj() or tensor.is_neg() or tensor.is_meta:
        return None
    state = dict(vars(tensor))
    if not grad_fn:
        state |= {name: getattr(tensor, name) for name in LEAF_TENSOR_ATTRIBUTES}
        state |= {name: hooks for name in HOOK_ATTRIBUTES if (hooks := getattr(tensor, name))}
    grad_fn_name = type(grad_fn).__name__ if grad_fn else None
    arguments = get_backing_array(tensor), type(tensor), str(tensor.dtype), str(tensor.device), grad_fn_name
    # The optional argument is omitted unless it is true, so that other tensors keep their fingerprints.
    inference_flag = (True,) if tensor.is_inference() else ()
    return rebuild_tensor, (*arguments, *inference_flag), state, None, None, set_attributes


def _get_native_attributes(tensor: Any) -> Sequence[str]:
    return LEAF_TENSOR_ATTRIBUTES if tensor.is_leaf else ()


def _list_native_referents(tensor: Any) -> list[Any]:
    """Return the base of the view `tensor`, and the leaf tensors whose `grad` its `backward` would change."""
    referents = [tensor._base]  # private API: torch:Tensor._base
    nodes = [tensor.grad_fn] if tensor.grad_fn else []
    visited_nodes = set(nodes)
    for node in nodes:  # This is a breadth-first search, which appends to `nodes` while iterating.
        referents.append(getattr(node, "variable", None))
        predecessors = {predecessor for predecessor, _ in node.next_functions if predecessor} - visited_nodes
        visited_nodes |= predecessors
        nodes += predecessors
    return referents


def get_backing_array(tensor: Any) -> Any:
    """Return a NumPy array on the memory of `tensor`.

    For a CPU tensor, each call returns the same array object until the tensor's address, shape, strides or
    dtype change. This is needed because nbdag identifies an array by its id when it determines which values
    share memory.
    """
    import numpy as np

    torch = sys.modules["torch"]
    detached = tensor.detach().cpu()
    if detached.is_floating_point() and detached.dtype not in (torch.float16, torch.float32, torch.float64):
        # NumPy has no equivalent of dtypes such as `bfloat16`, so the bits are viewed as integers.
        detached = detached.view(torch.int16 if detached.itemsize == 2 else torch.int8)
    if not tensor.is_cpu:  # `detached` is a copy, which aliases nothing.
        return detached.numpy()
    layout = detached.data_ptr(), detached.shape, detached.stride(), detached.dtype
    tensor_id = id(tensor)
    if tensor_id not in _arrays_by_tensor_id:
        weakref.finalize(tensor, _arrays_by_tensor_id.pop, tensor_id).atexit = False
    if tensor_id not in _arrays_by_tensor_id or _arrays_by_tensor_id[tensor_id][0] != layout:
        # `Tensor.numpy` would forbid resizing the tensor.
        _arrays_by_tensor_id[tensor_id] = layout, np.from_dlpack(detached)
    return _arrays_by_tensor_id[tensor_id][1]


def _is_autograd_graph_freed(grad_fn: Any) -> bool:
    """Return whether `backward` has freed the saved tensors of the graph that ends at `grad_fn`."""
    nodes = [grad_fn]
    for node in nodes:  # This is a breadth-first search, which appends to `nodes` while iterating.
        try:
            for name in dir(node):
                if name.startswith("_saved_"):
                    getattr(node, name)
        except RuntimeError:
            return True
        if len(nodes) < MAX_AUTOGRAD_NODES_SEARCHED:
            nodes += [predecessor for predecessor, _ in node.next_functions if predecessor]
    return False


@cache
def _create_freed_autograd_function(name: str) -> Any:
    """Return an autograd function whose node is called `name` and behaves like a node of a freed graph."""

    def backward(*_: Any) -> None:
        raise RuntimeError("Trying to backward through the graph a second time")

    methods = {"forward": staticmethod(lambda _, tensor: tensor.detach()), "backward": staticmethod(backward)}
    function_class: Any = type(name, (sys.modules["torch"].autograd.Function,), methods)
    node_class = function_class._backward_cls  # private API: torch.autograd:Function._backward_cls
    node_class.__name__ = name
    node_class._saved_result = property(backward)
    return function_class


def _record_tensors(tensors: Sequence[Any]) -> Any:
    # The import is deferred to reduce start-up time.
    from nbdag.integrations.torch.bulk_tensor_checkpoints import record_tensors

    return record_tensors(tensors)


GROUP_RECORDERS.register("torch.Tensor", _record_tensors, inherited=False)
for _class_name in ("torch.Tensor", "torch.Parameter"):
    NATIVE_ATTRIBUTE_GETTERS.register(_class_name, _get_native_attributes, inherited=False)
    NATIVE_REFERENT_GETTERS.register(_class_name, _list_native_referents, inherited=False)
    REDUCERS.register(_class_name, _reduce_tensor, inherited=False)
    VALUE_KINDS.register(_class_name, ValueKind.TENSOR, inherited=False)
INTERNING_PREDICATES.register("torch.device", lambda _: True, inherited=False)
register_tags({"tensor": rebuild_tensor})
