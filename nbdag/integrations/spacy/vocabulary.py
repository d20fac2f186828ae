"""Pickles spaCy's vocabulary, and replays the additions that processing a text makes.

spaCy's own pickle of a `Vocab` omits the lexemes, and with them an assignment such as
`nlp.vocab["the"].is_stop = False`.
"""

import pickle
import sys
from functools import partial
from operator import attrgetter
from typing import Any

from nbdag.integrations import REDUCERS, STATE_OVERWRITERS
from nbdag.serialization.reconstructors import set_attributes
from nbdag.serialization.reduction import Reduction
from nbdag.serialization.tags import register_tags

# Each item is the text of a lexeme, followed by the values of its `LEXEME_FIELDS`.
type LexemeRows = list[tuple[Any, ...]]

LEXEME_FIELDS = "flags", "rank", "lower", "norm", "shape", "prefix", "suffix", "lang"
VOCABULARY_FIELDS = "vectors", "lex_attr_getters", "writing_system", "cfg"
VECTOR_PARAMETERS = "data", "name", "mode", "attr", "minn", "maxn", "hash_count", "hash_seed", "bow", "eow"


def _list_lexemes(vocabulary: Any) -> LexemeRows:
    """Return the lexemes of `vocabulary` in the order in which their texts were added."""
    indexes = {text: index for index, text in enumerate(vocabulary.strings)}
    rows = map(attrgetter("text", *LEXEME_FIELDS), vocabulary)
    return sorted(rows, key=lambda row: (indexes.get(row[0], -1), row[0]))


def _add_strings(target: Any, strings: Any) -> None:
    for text in strings:
        target.add(text)


def _add_lexemes(vocabulary: Any, rows: LexemeRows) -> None:
    for text, *values in rows:
        lexeme = vocabulary[text]
        for name, value in zip(LEXEME_FIELDS, values, strict=True):
            if getattr(lexeme, name) != value:
                setattr(lexeme, name, value)


def set_vocabulary_state(vocabulary: Any, state: tuple[dict[str, Any], list[str], LexemeRows]) -> None:
    fields, strings, rows = state
    # The vocabulary in a mutation's delta shares the input's `StringStore`, which lacks the new strings. They
    # are added now, in their original order, because the lexemes and each `Doc` that is loaded need them.
    _add_strings(vocabulary.strings, strings)
    set_attributes(vocabulary, fields)
    _add_lexemes(vocabulary, rows)


def _reduce_vocabulary(vocabulary: Any) -> Reduction:
    # Only `unpickle_vocab` can assign `strings`. It gets an empty `Vectors`, because it would bind the real
    # one to a temporary `StringStore`.
    arguments = (
        vocabulary.strings,
        sys.modules["spacy.vectors"].Vectors(),
        vocabulary.morphology,
        None,
        pickle.dumps({}),
        vocabulary.lookups,
        vocabulary.get_noun_chunks,
    )
    fields = {name: getattr(vocabulary, name) for name in VOCABULARY_FIELDS}
    state = fields, list(vocabulary.strings), _list_lexemes(vocabulary)
    return sys.modules["spacy.vocab"].unpickle_vocab, arguments, state, None, None, set_vocabulary_state


def _overwrite_vocabulary(target: Any, source: Any) -> None:
    """Add the lexemes of `source`. spaCy cannot remove one, so a rollback fails its fingerprint check."""
    _add_strings(target.strings, source.strings)
    _add_lexemes(target, _list_lexemes(source))


def _overwrite_morphology(target: Any, source: Any) -> None:
    _strings, tags = source.__reduce__()[1]
    _add_strings(target, tags)


def set_vector_state(vectors: Any, fields: dict[str, Any]) -> None:
    set_attributes(vectors, fields)
    vectors._sync_unset()  # private API: spacy.vectors:Vectors._sync_unset


def _reduce_vectors(vectors: Any) -> Reduction:
    """Reduce `vectors` without copying its table, which may take hundreds of megabytes."""
    vectors_type: Any = type(vectors)
    constructor = partial(vectors_type, **{name: getattr(vectors, name) for name in VECTOR_PARAMETERS})
    fields = {"strings": vectors.strings, "key2row": vectors.key2row}
    return constructor, (), fields, None, None, set_vector_state


register_tags({"spacy_vocabulary": set_vocabulary_state, "spacy_vectors": set_vector_state})
REDUCERS.register("spacy.Vocab", _reduce_vocabulary, inherited=False)
REDUCERS.register("spacy.Vectors", _reduce_vectors, inherited=False)
STATE_OVERWRITERS.register("spacy.Vocab", _overwrite_vocabulary, inherited=False)
STATE_OVERWRITERS.register("spacy.StringStore", _add_strings, inherited=False)
STATE_OVERWRITERS.register("spacy.Morphology", _overwrite_morphology, inherited=False)
