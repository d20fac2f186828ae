"""Reducers for type aliases, type parameters and forward references that leave lazy values unevaluated."""

import dis
import gc
import sys
import typing
from annotationlib import Format, ForwardRef
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import FunctionType
from typing import Any, ParamSpec, ParamSpecArgs, ParamSpecKwargs, TypeAliasType, TypeVar, TypeVarTuple

from nbdag.analysis.magic_calls import IDENTIFIER_PATTERN
from nbdag.core.module_classification import is_library_module_name
from nbdag.serialization.annotations import fill_lazy_attribute, narrow_cells
from nbdag.serialization.reduction import Reduction, ReductionProxy

NAMED_TYPES: frozenset[object] = frozenset({TypeAliasType, TypeVar, ParamSpec, TypeVarTuple})
TYPING_TYPES = NAMED_TYPES | {ForwardRef, ParamSpecArgs, ParamSpecKwargs}
# Every TypedDict's `__annotate__` refers to this class. The class cannot be pickled by name, because its
# qualified name resolves to another object.
TYPED_DICT_BASE = vars(typing)["_TypedDict"]
VARIANCE_OPTIONS = "covariant", "contravariant", "infer_variance"
TWO_ARGUMENT_CODE = (lambda first, second=None: (first, second, first, second)).__code__


def reduce_typing_object(value: Any, user_namespace: Mapping[str, Any] | None) -> Reduction:
    """Return the reduction of `value`, an instance of `TYPING_TYPES`."""
    value_type: object = type(value)
    if value_type is ForwardRef:
        return _reduce_forward_reference(value, user_namespace)
    if value_type is ParamSpecArgs or value_type is ParamSpecKwargs:
        return getattr, (value.__origin__, "args" if value_type is ParamSpecArgs else "kwargs")
    return _reduce_alias(value) if value_type is TypeAliasType else _reduce_type_parameter(value)


def is_module_attribute(value: Any) -> bool:
    """Return whether `value` is a type alias or a type parameter that its module binds by name."""
    if type(value) not in NAMED_TYPES:
        return False
    return getattr(sys.modules.get(value.__module__), value.__name__, None) is value


def is_library_attribute(value: Any) -> bool:
    return is_module_attribute(value) and is_library_module_name(value.__module__)


def get_cached_alias_value(alias: Any) -> tuple[Any, ...]:
    """Return the `__value__` of a `type` statement in a tuple, which is empty until its evaluation."""
    if not isinstance(evaluator := alias.evaluate_value, FunctionType):
        return ()
    # Reading `__value__` would fill the cache, so the cache is found through `gc.get_referents`.
    referents = gc.get_referents(alias)
    for other in (evaluator, alias.__name__, alias.__type_params__):
        referents = [referent for referent in referents if referent is not other]
    return tuple(referents)


def set_alias_value(alias: Any, cached: Sequence[Any]) -> None:
    """Make `alias` cache `cached[0]` as its `__value__`, unless `cached` is empty.

    `cached` is a result of `get_cached_alias_value`. An alias that is already evaluated does not change.
    """
    if cached:
        fill_lazy_attribute(alias, "__value__", alias.evaluate_value, cached[0])


def call_in_module(
    module_name: str, constructor: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> Any:
    """Call `constructor` as if from the module `module_name`.

    The constructors in `typing` take the `__module__` of their result from the caller's globals.
    """
    return eval("create()", {"__name__": module_name, "create": partial(constructor, *arguments, **keywords)})


def call_intrinsic(name: str, *arguments: object) -> Any:
    """Call the interpreter's intrinsic function `name`, as documented for `CALL_INTRINSIC_1` and `_2`.

    The constructors in `typing` accept only evaluated values, while the intrinsics accept functions that
    compute the values lazily.
    """
    count = len(arguments)
    # private API: dis:{_intrinsic_1_descs,_intrinsic_2_descs}
    intrinsic_index = getattr(dis, f"_intrinsic_{count}_descs").index(f"INTRINSIC_{name}")
    instructions = [
        ("RESUME", 0),
        *(("LOAD_FAST", index) for index in range(count)),
        (f"CALL_INTRINSIC_{count}", intrinsic_index),
        ("RETURN_VALUE", 0),
    ]
    bytecode = b"".join(bytes([dis.opmap[operation], operand]) for operation, operand in instructions)
    return FunctionType(TWO_ARGUMENT_CODE.replace(co_code=bytecode), {}, argdefs=(None,))(*arguments)


def _reduce_alias(alias: Any) -> Reduction:
    if isinstance(alias.evaluate_value, FunctionType):
        definition = alias.__name__, alias.__type_params__ or None, alias.evaluate_value
        state = get_cached_alias_value(alias) or None
        return call_intrinsic, ("TYPEALIAS", definition), state, None, None, set_alias_value
    arguments = alias.__name__, alias.__value__
    keywords = {"type_params": alias.__type_params__}
    return call_in_module, (alias.__module__, TypeAliasType, arguments, keywords)


def _reduce_type_parameter(parameter: Any) -> Reduction:
    value_type = type(parameter)
    name = parameter.__name__
    evaluators = {
        option: evaluator
        for option in ("bound", "constraints", "default")
        if (evaluator := getattr(parameter, f"evaluate_{option}", None))
    }
    lazy_evaluators = {
        option: function for option, function in evaluators.items() if isinstance(function, FunctionType)
    }
    if not lazy_evaluators:
        keywords = {option: evaluate(Format.VALUE) for option, evaluate in evaluators.items()}
        # If there is no default, `evaluate_default` returns `NoDefault` for `TypeVar("T")`, but is None for
        # the `T` of `def f[T]`. Both must be pickled in the same way, so `NoDefault` is dropped.
        if not parameter.has_default():
            keywords.pop("default", None)
        keywords |= {
            option: True for option in VARIANCE_OPTIONS if getattr(parameter, f"__{option}__", False)
        }
        arguments = name, *keywords.pop("constraints", ())
        return call_in_module, (parameter.__module__, value_type, arguments, keywords)
    default = lazy_evaluators.pop("default", None)
    call: tuple[object, ...] = value_type.__name__.upper(), name
    # A type variable has a bound or constraints, never both, so the loop runs at most once.
    for option, evaluator in lazy_evaluators.items():
        call = f"TYPEVAR_WITH_{option.upper()}", name, evaluator
    if default:
        call = "SET_TYPEPARAM_DEFAULT", ReductionProxy(call_intrinsic, call), default
    return call_intrinsic, call


def _reduce_forward_reference(reference: Any, user_namespace: Mapping[str, Any] | None) -> Reduction:
    # private API: annotationlib:ForwardRef.{__globals__,__cell__,__extra_names__,__owner__}
    # private API: annotationlib:ForwardRef.{__forward_is_argument__,__forward_is_class__,__forward_module__}
    text = reference.__forward_arg__
    namespace = reference.__globals__
    cells = reference.__cell__
    names = IDENTIFIER_PATTERN.findall(text)
    if namespace is not None and namespace is not user_namespace:
        module = sys.modules.get(namespace.get("__name__"))
        if module and vars(module) is namespace and module.__name__ != "__main__":
            namespace = ReductionProxy(vars, (module,))
        else:
            namespace = {name: namespace[name] for name in names if name in namespace}
    copied_slots = "forward_is_argument", "forward_is_class", "forward_module", "extra_names", "owner"
    slots = {f"__{name}__": getattr(reference, f"__{name}__") for name in copied_slots}
    slots |= {
        "__globals__": namespace,
        "__cell__": narrow_cells(cells, names) if type(cells) is dict else cells,
    }
    return ForwardRef, (text,), (None, slots)
