import pickle
import runpy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbdag.core.reasons import dispatch
from nbdag.core.reasons.base import (
    REASON_TYPES,
    Reason,
    UnknownReason,
    decode_reason,
    encode_reason,
    import_reason_modules,
)

import_reason_modules()


def build_reasons(arguments):
    return st.sampled_from(list(REASON_TYPES.values())).flatmap(
        lambda reason_type: st.builds(reason_type, *[arguments] * len(reason_type.__match_args__))
    )


ARGUMENTS = st.recursive(
    st.none() | st.integers() | st.text(),
    lambda children: st.lists(children, max_size=3).map(tuple) | build_reasons(children),
    max_leaves=8,
)


@given(build_reasons(ARGUMENTS))
def test_encoding_round_trips_without_python_names(reason):
    data = pickle.dumps(encode_reason(reason))
    assert b"nbdag" not in data
    decoded = decode_reason(pickle.loads(data))
    assert decoded == reason
    assert hash(decoded) == hash(reason)


def test_decode_reason_tolerates_later_releases():
    assert decode_reason(["added-later", 1]) == UnknownReason("added-later")
    assert decode_reason(["unknown", "tag", "extra argument"]) == UnknownReason("tag")


def test_duplicate_tag_is_rejected():
    with pytest.raises(TypeError, match="already belongs to UnknownReason"):

        class Duplicate(Reason, tag="unknown"):
            pass


def test_module_can_be_imported_again_after_an_interrupt(monkeypatch):
    registered_types = {}
    monkeypatch.setattr("nbdag.core.reasons.base.REASON_TYPES", registered_types)
    for _ in range(2):
        namespace = runpy.run_path(dispatch.__file__, run_name=dispatch.__name__ + "_copy")
    assert namespace["OutputNotTransferable"] in registered_types.values()
