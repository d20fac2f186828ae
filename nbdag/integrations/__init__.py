"""Support for specific libraries, and the public API through which any package adds such support.

An integration is a module that registers entries when it is imported. nbdag imports the module after its
library has been imported. A built-in integration is the subpackage named after the library. Another package
declares its integration as an entry point, named after the library:

    [project.entry-points."nbdag.integrations"]
    geometry = "geometry_nbdag"
"""

from nbdag.observe.extension_points import (
    EXTERNAL_EFFECT_DETECTORS,
    LIBRARY_TRAITS,
    RANDOM_GENERATORS,
    SETTING_GROUPS,
    LibraryTraits,
    RandomGenerator,
    SettingGroup,
)
from nbdag.observe.process_settings import DefaultSetting
from nbdag.serialization.errors import UnpicklableValueError
from nbdag.serialization.extension_points import (
    CONTENT_FINGERPRINTS,
    FINGERPRINT_CHECKS,
    REDUCERS,
    ROUND_TRIP_SAFE_PACKAGES,
    STATE_OVERWRITERS,
    TAG_LIBRARIES,
)

__all__ = [
    "CONTENT_FINGERPRINTS",
    "EXTERNAL_EFFECT_DETECTORS",
    "FINGERPRINT_CHECKS",
    "LIBRARY_TRAITS",
    "RANDOM_GENERATORS",
    "REDUCERS",
    "ROUND_TRIP_SAFE_PACKAGES",
    "SETTING_GROUPS",
    "STATE_OVERWRITERS",
    "DefaultSetting",
    "LibraryTraits",
    "RandomGenerator",
    "SettingGroup",
    "UnpicklableValueError",
]

# A tag is the name by which a stored pickle refers to an object that an integration registers, such as
# "tensor" for the function that rebuilds a PyTorch tensor. If a pickle is loaded before that library is
# imported, `resolve_tag` finds the library here and imports it, so that its integration registers the tag.
_LIBRARIES_BY_TAG = {
    "accelerate_state": "accelerate",
    "array": "numpy",
    "array_subclass": "numpy",
    "array_view": "numpy",
    "arrow_array": "pyarrow",
    "arrow_list_array": "pyarrow",
    "buffer_view": "numpy",
    "catboost_model": "catboost",
    "consumed_response": "requests",
    "generation_state": "transformers",
    "image_file": "PIL",
    "image_pixels": "PIL",
    "nan": "numpy",
    "pandas_object": "pandas",
    "pandera_schema": "pandera",
    "plotly_figure": "plotly",
    "polars_series": "polars",
    "scalar_list": "numpy",
    "spacy_document": "spacy",
    "spacy_vectors": "spacy",
    "spacy_vocabulary": "spacy",
    "sqlalchemy_row": "sqlalchemy",
    "sqlite_row": "sqlite3",
    "string_array": "numpy",
    "tensor": "torch",
    "torch_optimizer": "torch",
}
for _tag, _library in _LIBRARIES_BY_TAG.items():
    TAG_LIBRARIES.register(_tag, _library)
