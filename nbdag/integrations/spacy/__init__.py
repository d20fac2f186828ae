"""The integration for spaCy."""

from nbdag.integrations.spacy import documents, vocabulary  # noqa: F401
from nbdag.serialization.round_trip_trust import VERIFIED_FALLBACK_TYPES

# A pipeline component has the methods `get_error_handler` and `set_error_handler`, which hide no state.
VERIFIED_FALLBACK_TYPES.register("spacy.Pipe", True)
VERIFIED_FALLBACK_TYPES.register("spacy.Tokenizer", True)
