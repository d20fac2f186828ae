"""Pickles spaCy's `Doc`, whose own pickle lists its strings in an order that differs between processes."""

import sys
from typing import Any

import numpy as np

from nbdag.integrations import REDUCERS, UnpicklableValueError
from nbdag.serialization.reconstructors import set_attributes
from nbdag.serialization.reduction import Reduction
from nbdag.serialization.tags import register_tags

ANNOTATIONS = (
    "NORM",
    "TAG",
    "HEAD",
    "DEP",
    "ENT_IOB",
    "ENT_TYPE",
    "ENT_KB_ID",
    "ENT_ID",
    "LEMMA",
    "MORPH",
    "POS",
    "SENT_START",
)
# private API: spacy.tokens:Doc._context
DOCUMENT_FIELDS = (
    "tensor",
    "cats",
    "sentiment",
    "has_unknown_spaces",
    "user_data",
    "user_hooks",
    "user_token_hooks",
    "user_span_hooks",
    "_context",
)


def rebuild_document(vocabulary: Any, token_table: bytes, span_groups: bytes) -> Any:
    """Return a `Doc`. Each row of `token_table` holds a token's "ORTH", "SPACY" and `ANNOTATIONS`."""
    table = np.frombuffer(token_table, np.uint64).reshape(-1, 2 + len(ANNOTATIONS))
    words = [vocabulary.strings[orth] for orth in table[:, 0].tolist()]
    document = sys.modules["spacy.tokens"].Doc(vocabulary, words, table[:, 1].astype(bool).tolist())
    document.from_array(ANNOTATIONS, table[:, 2:].copy())
    document.spans.from_bytes(span_groups)
    return document


def _reduce_document(document: Any) -> Reduction:
    # `Doc.from_array` links each token to its children only if the tokens have dependency labels.
    if not document.has_annotation("DEP") and document.to_array("HEAD").any():
        raise UnpicklableValueError("a Doc whose tokens have heads but no dependency labels")
    token_table = document.to_array(("ORTH", "SPACY", *ANNOTATIONS)).tobytes()
    arguments = document.vocab, token_table, document.spans.to_bytes()
    fields = {name: getattr(document, name) for name in DOCUMENT_FIELDS}
    return rebuild_document, arguments, fields, None, None, set_attributes


register_tags({"spacy_document": rebuild_document})
REDUCERS.register("spacy.Doc", _reduce_document, inherited=False)
