"""The integration for CatBoost.

CatBoost's own pickle of a model resets `n_features_in_` to 0, empties the result of `get_test_evals`, rounds
the metrics of each iteration, and omits the attributes that the user assigned. The order of the model's
metadata also changes, so a loaded model would have another fingerprint than the original.
"""

import sys
from collections.abc import Callable
from copy import deepcopy
from typing import Any

from nbdag.integrations import REDUCERS, STATE_OVERWRITERS
from nbdag.serialization.reconstructors import update_instance_dict
from nbdag.serialization.reduction import NEW_OBJECT, Reduction, ReductionProxy
from nbdag.serialization.tags import register_tags

# private API: catboost.core:_CatBoostBase().{_object,_canonized_params}
# private API: catboost.core:_CatBoost.{_serialize_model,_deserialize_model,_get_metadata_wrapper}
# private API: catboost.core:_CatBoost.{_get_best_score,_get_metrics_evals,_get_n_features_in,_get_test_evals}
NativeModel: Any = vars(sys.modules["catboost.core"])["_CatBoost"]
# These methods of `NativeModel` return the results of training that serialization loses.
TRAINING_RESULT_GETTERS = "_get_best_score", "_get_metrics_evals", "_get_n_features_in", "_get_test_evals"


def _read_model_id(native_model: Any) -> str | None:
    model_id: str | None = native_model._get_metadata_wrapper().get("model_guid")
    return model_id


def _create_result_getter(name: str) -> Callable[[Any], Any]:
    def get_training_result(native_model: Any) -> Any:
        if _read_model_id(native_model) == native_model.model_id:
            return deepcopy(native_model.training_results[name])
        return getattr(NativeModel, name)(native_model)

    return get_training_result


# An instance returns its `training_results` until training or loading gives it another `model_id`.
RestoredNativeModel = type(
    "RestoredNativeModel",
    (NativeModel,),
    {name: _create_result_getter(name) for name in TRAINING_RESULT_GETTERS},
)


def rebuild_native_model(content: bytes, metadata: list[tuple[str, str]], results: dict[str, Any]) -> Any:
    native_model = RestoredNativeModel()
    native_model._deserialize_model(content)
    for key, text in metadata:
        native_model._get_metadata_wrapper()[key] = text
    native_model.model_id = _read_model_id(native_model)
    native_model.training_results = results
    return native_model


def _reduce_native_model(native_model: Any) -> Reduction:
    copy = NativeModel()
    copy._deserialize_model(native_model._serialize_model())
    metadata = sorted(copy._get_metadata_wrapper().items())
    for key, _ in metadata:
        del copy._get_metadata_wrapper()[key]
    results = {name: getattr(native_model, name)() for name in TRAINING_RESULT_GETTERS}
    return rebuild_native_model, (copy._serialize_model(), metadata, results)


def _reduce_model(model: Any) -> Reduction:
    native_reduction = _reduce_native_model(model._object) if model.is_fitted() else (NativeModel, ())
    # `_canonized_params` is a cache that is filled on first use.
    attributes = vars(model) | {"_object": ReductionProxy(*native_reduction), "_canonized_params": None}
    return NEW_OBJECT, (type(model),), attributes, None, None, update_instance_dict


def _overwrite_model(target: Any, source: Any) -> None:
    vars(target).clear()
    vars(target).update(vars(source))


register_tags({"catboost_model": rebuild_native_model})
REDUCERS.register("catboost.CatBoost", _reduce_model)
STATE_OVERWRITERS.register("catboost.CatBoost", _overwrite_model)
