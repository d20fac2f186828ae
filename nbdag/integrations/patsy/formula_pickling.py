"""Pickles patsy's formulas and design matrices, whose own reducers raise an exception."""

from nbdag.integrations import REDUCERS
from nbdag.integrations.numpy.arrays import reduce_array_subclass, reduce_view
from nbdag.serialization.extension_points import ARRAY_REDUCERS, ArrayReducers
from nbdag.serialization.instance_attributes import overrides_getstate, reduce_to_instance_dict

ARRAY_REDUCERS.register("patsy.DesignMatrix", ArrayReducers(reduce_array_subclass, reduce_view))
REDUCERS.register("patsy.*", reduce_to_instance_dict, predicate=overrides_getstate)
