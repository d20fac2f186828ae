"""Pickles matplotlib's objects with a plain `pickle.Pickler`, through matplotlib's own reducers.

A figure consists of about 100,000 small objects. nbdag's usual pickler checks each object for aliasing with
other variables, which takes four times as long as pickling. `ArtistPickler` skips that check, and
`check_no_shared_objects` performs it once for all objects afterwards.
"""

import io
import pickle
import sys
from collections.abc import Callable, Iterable
from functools import lru_cache
from operator import getitem
from types import FunctionType, ModuleType
from typing import Any, NoReturn

from nbdag.core.garbage_collection import disable_garbage_collection
from nbdag.core.module_classification import find_singleton_name, get_mro_names
from nbdag.integrations import FINGERPRINT_CHECKS, ROUND_TRIP_SAFE_PACKAGES, UnpicklableValueError
from nbdag.serialization.array_predicates import is_array
from nbdag.serialization.errors import SharedObjectError
from nbdag.serialization.extension_points import BULK_PICKLERS, STORAGE_REDUCERS
from nbdag.serialization.itertools_reducers import reduce_iterator
from nbdag.serialization.reconstructors import unpickle_all
from nbdag.serialization.reduction import NEW_OBJECT, Reduction, ReductionProxy, is_mutable_type
from nbdag.serialization.snapshot import FIGURE_REASON

DEFINITION_TYPES = type, FunctionType, ModuleType


class ArtistPickler(pickle.Pickler):
    """The `BulkPickler` for matplotlib's objects."""

    def __init__(self, is_pickled_by_name: Callable[[Any], bool]) -> None:
        self.file = io.BytesIO()
        super().__init__(self.file, 5)
        self.is_pickled_by_name = is_pickled_by_name
        self.artist_list_proxy = ReductionProxy(unpickle_all, (self,))
        self.artist_count = 0
        # These are the pickled NumPy arrays that are views, meaning that their `base` is not None. The caller
        # of `list_arrays` checks whether their memory overlaps another value's array. An array that owns its
        # memory is not listed: if another value holds that same array, `check_no_shared_objects` detects it.
        self.arrays: list[Any] = []
        self._ordinary_types: set[type] = set()  # `reducer_override` has nothing to do for their instances.

    def create_proxy(self, value: Any) -> ReductionProxy | None:
        value_type: Any = type(value)
        if not _is_matplotlib_type(value_type) or find_singleton_name(value):
            return None
        try:
            self.dump(value)
        except Exception as error:
            # Pickling fails if `value` holds a lambda, for example. `SharedObjectError` makes
            # `serialize_with_references` start again without an `ArtistPickler`.
            raise SharedObjectError from error
        self.artist_count += 1
        return ReductionProxy(getitem, (self.artist_list_proxy, self.artist_count - 1))

    def reducer_override(self, value: Any) -> Any:
        value_type: Any = type(value)
        if value_type in self._ordinary_types:
            return NotImplemented
        if (
            isinstance(value, DEFINITION_TYPES)
            and not self.is_pickled_by_name(value)
            and value is not type(None)
        ):
            raise SharedObjectError
        if is_array(value):
            if value.base is not None:
                self.arrays.append(value)
        elif _is_matplotlib_type(value_type):
            if value_type.__name__ == "CallbackRegistry":
                return _reduce_callback_registry(value) or NotImplemented
            if not isinstance(value, DEFINITION_TYPES):
                self._ordinary_types.add(value_type)
        return reduce_iterator(value) or NotImplemented

    @disable_garbage_collection()
    def check_no_shared_objects(self, objects: Iterable[Any], input_objects: Iterable[Any]) -> None:
        candidates = [
            value
            for value in objects
            if is_mutable_type(value.__class__) and not isinstance(value, DEFINITION_TYPES)
        ]
        candidates += input_objects
        # The pickler's memo holds a reference to each pickled object, so a candidate was pickled exactly if
        # `clear_memo` lowers its reference count. This test is ten times as fast as copying the memo.
        reference_counts = list(map(sys.getrefcount, candidates))
        self.clear_memo()
        if list(map(sys.getrefcount, candidates)) != reference_counts:
            raise SharedObjectError

    def list_arrays(self) -> list[Any]:
        return self.arrays


def _reduce_callback_registry(registry: Any) -> Reduction | None:
    """Preserve the callbacks that update a colorbar, which matplotlib's own pickle drops."""
    if "changed" not in registry.callbacks:
        return None
    receiver_types: dict[int, Any] = {
        callback_id: type(getattr(reference(), "__self__", None))
        for callback_id, reference in registry.callbacks["changed"].items()
    }
    internal_ids = {callback_id for callback_id, cls in receiver_types.items() if _is_matplotlib_type(cls)}
    registry_copy = object.__new__(type(registry))
    # private API: matplotlib.cbook:CallbackRegistry()._pickled_cids
    vars(registry_copy).update(vars(registry), _pickled_cids=registry._pickled_cids | internal_ids)
    return NEW_OBJECT, (type(registry),), registry_copy.__getstate__()


def _reject_artist(artist: Any) -> NoReturn:
    """Refuse to fingerprint `artist`: its pickle differs each time, and includes its whole figure."""
    raise UnpicklableValueError(FIGURE_REASON, owner=artist.figure or artist)


@lru_cache(maxsize=1024)
def _is_matplotlib_type(cls: type) -> bool:
    return any(package == "matplotlib" for package, _ in get_mro_names(cls))


BULK_PICKLERS.register(FIGURE_REASON, ArtistPickler)
FINGERPRINT_CHECKS.register("matplotlib.Artist", _reject_artist)
ROUND_TRIP_SAFE_PACKAGES.register("matplotlib", True)
ROUND_TRIP_SAFE_PACKAGES.register("mpl_toolkits", True)
STORAGE_REDUCERS.register("matplotlib.CallbackRegistry", _reduce_callback_registry, inherited=False)
