"""Pickles the data of a statsmodels model together with its parsed formula.

The default pickle reparses the formula on loading, when the variables that the formula names may be missing.
"""

from nbdag.integrations import REDUCERS
from nbdag.serialization.instance_attributes import overrides_getstate, reduce_to_instance_dict


def _is_model_data_type(cls: type) -> bool:
    return cls.__module__ == "statsmodels.base.data" and overrides_getstate(cls)


REDUCERS.register("statsmodels.*", reduce_to_instance_dict, predicate=_is_model_data_type)
