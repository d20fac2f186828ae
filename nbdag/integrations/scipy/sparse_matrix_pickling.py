"""Pickles compressed sparse matrices without `LAZY_ATTRIBUTES`, which SciPy may set during a mere read."""

from collections.abc import Sequence
from typing import Any

from nbdag.integrations import REDUCERS
from nbdag.serialization.extension_points import GROUP_RECORDERS
from nbdag.serialization.instance_attributes import get_eager_attributes, has_default_pickling
from nbdag.serialization.reduction import NEW_OBJECT, Reduction

# private API: scipy.sparse._compressed:_cs_matrix().{_has_canonical_format,_has_sorted_indices}
LAZY_ATTRIBUTES = frozenset({"_has_canonical_format", "_has_sorted_indices"})


def _is_compressed_sparse_type(cls: type) -> bool:
    return cls.__module__.startswith("scipy.sparse._cs") and has_default_pickling(cls)


def _reduce_sparse_matrix(matrix: Any) -> Reduction:
    return NEW_OBJECT, (type(matrix),), get_eager_attributes(matrix, LAZY_ATTRIBUTES)


def _record_matrices(matrices: Sequence[Any]) -> Any:
    """Record the attributes of `matrices`, which are all that `_reduce_sparse_matrix` reads."""
    # The import is deferred to reduce start-up time.
    from nbdag.serialization.object_groups import ObjectGroup, ObjectLayout

    return ObjectGroup(ObjectLayout(type(matrices[0]), None, True, (), ()), matrices)


GROUP_RECORDERS.register("scipy.*", _record_matrices, predicate=_is_compressed_sparse_type)
REDUCERS.register("scipy.*", _reduce_sparse_matrix, predicate=_is_compressed_sparse_type)
