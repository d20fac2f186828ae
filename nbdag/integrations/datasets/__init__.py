"""The integration for Hugging Face Datasets.

The library's own pickle of `Features` calls the constructor, which replaces each nested feature with a new
object. `_reduce_features` sets the items and the attributes directly, so that they load as they were stored.
"""

from typing import Any

from nbdag.integrations import REDUCERS
from nbdag.serialization.reconstructors import update_instance_dict
from nbdag.serialization.reduction import Reduction


def _reduce_features(features: Any) -> Reduction:
    return type(features), (), vars(features), None, iter(dict.items(features)), update_instance_dict


REDUCERS.register("datasets.Features", _reduce_features, inherited=False)
