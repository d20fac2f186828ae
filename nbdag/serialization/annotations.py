"""Deferred annotations (PEP 649), read and restored without being evaluated.

The owner of annotations is the function or class that they annotate. Evaluating them can raise `NameError`,
runs user code, and caches the result on the owner. The stored state of an owner is therefore its
`__annotate__` function, plus the cached result if user code has already evaluated the annotations.
"""

import gc
from collections.abc import Iterable, Mapping
from operator import attrgetter
from types import CellType, FunctionType
from typing import Any

from nbdag.serialization.code_hash import compute_code_fingerprint

# Annotations look up the names of their class body through this free variable.
CLASS_NAMESPACE = "__classdict__"
CLASS_ANNOTATE = "__annotate_func__"
CLASS_CACHE = "__annotations_cache__"
FUNCTION_ATTRIBUTES = (
    "__module__",
    "__name__",
    "__qualname__",
    "__doc__",
    "__defaults__",
    "__kwdefaults__",
    "__dict__",
)
# This code is a template. `fill_lazy_attribute` replaces its constant "annotations" with the value to return.
RETURN_CONSTANT = (lambda *_: "annotations").__code__

Annotations = dict[str, Any]
Closure = tuple[CellType, ...] | None


def is_deferred_evaluator(function: FunctionType) -> bool:
    """Return whether the compiler generated `function` for annotations, a type alias or a type bound."""
    code = function.__code__
    return code.co_name == "__annotate__" or code.co_varnames[:1] == (".format",)


def get_cached_annotations(function: FunctionType) -> Annotations | None:
    """Return `function.__annotations__` if it has been evaluated or assigned, and otherwise None."""
    if function.__annotate__ is None:
        return function.__annotations__ or None
    # Reading `__annotations__` would fill the cache, so the cache is found through `gc.get_referents`.
    other_dicts = attrgetter("__globals__", "__builtins__", "__kwdefaults__", "__dict__")(function)
    other_ids = set(map(id, other_dicts))
    referents = gc.get_referents(function)
    return next((item for item in referents if type(item) is dict and id(item) not in other_ids), None)


def set_cached_annotations(function: FunctionType, annotations: Annotations | None) -> None:
    """Make `annotations` the cache of `function`, and keep its `__annotate__`. None clears the cache."""
    annotate = function.__annotate__
    if not isinstance(annotate, FunctionType):
        if annotate is None or annotations is not None:
            function.__annotations__ = {} if annotations is None else annotations
        return
    function.__annotate__ = annotate  # Assigning `__annotate__` clears the cache.
    if annotations is None:
        return
    # Assigning `__annotations__` would clear `__annotate__`. The cache is instead filled by reading
    # `__annotations__` while `annotate` is patched to return `annotations`.
    fill_lazy_attribute(function, "__annotations__", annotate, annotations)


def fill_lazy_attribute(owner: object, name: str, evaluator: FunctionType, value: object) -> None:
    """Make `owner` cache `value` as its attribute `name`, by briefly making `evaluator` return `value`."""
    code = evaluator.__code__
    constants: Any = tuple(value if item == "annotations" else item for item in RETURN_CONSTANT.co_consts)
    evaluator.__code__ = RETURN_CONSTANT.replace(co_consts=constants, co_freevars=code.co_freevars)
    try:
        getattr(owner, name)
    finally:
        evaluator.__code__ = code


def set_function_state(function: FunctionType, state: tuple[Any, ...]) -> None:
    """Apply `state`, which `add_annotation_state` built, to the unpickled `function`."""
    set_base_state, base_state, annotate, type_parameters, annotations = state
    set_base_state(function, base_state)
    function.__annotate__, function.__type_params__ = annotate, type_parameters
    set_cached_annotations(function, annotations)


def add_annotation_state(reduction: tuple[Any, ...], function: FunctionType) -> tuple[Any, ...]:
    """Extend `reduction`, a six-item reduction of `function`, with its annotations and type parameters."""
    constructor, arguments, base_state, _, _, set_base_state = reduction
    annotation_state = function.__annotate__, function.__type_params__, get_cached_annotations(function)
    state = set_base_state, base_state, *annotation_state
    return constructor, arguments, state, None, None, set_function_state


def copy_without_annotations(function: FunctionType, closure: Closure) -> FunctionType:
    """Return a copy of `function` that has `closure` and no annotations.

    cloudpickle is given the copy, because it reads `__annotations__` and so would evaluate the annotations of
    `function`.
    """
    copy = FunctionType(function.__code__, function.__globals__, closure=closure)
    for name in FUNCTION_ATTRIBUTES:
        setattr(copy, name, getattr(function, name))
    return copy


def narrow_closure(function: FunctionType) -> Closure:
    """Return the closure of `function`, in which `__classdict__` holds only the names that `function` uses.

    `__classdict__` is the namespace of the enclosing class body. In full, it holds line numbers, caches and
    descriptors that cannot be pickled.
    """
    code, closure = function.__code__, function.__closure__
    if not closure or CLASS_NAMESPACE not in code.co_freevars:
        return closure
    names = *compute_code_fingerprint(code).global_names, *code.co_freevars
    return tuple(narrow_cells(dict(zip(code.co_freevars, closure, strict=True)), names).values())


def narrow_cells(cells: Mapping[str, CellType], names: Iterable[str]) -> dict[str, CellType]:
    """Return a copy of `cells` in which the class namespace, if there is one, holds only `names`."""
    if CLASS_NAMESPACE not in cells:
        return dict(cells)
    namespace = cells[CLASS_NAMESPACE].cell_contents
    return {
        **cells,
        CLASS_NAMESPACE: CellType({name: namespace[name] for name in names if name in namespace}),
    }
