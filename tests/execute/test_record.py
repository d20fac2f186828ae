"""The codec of execution records."""

import pickle

from nbdag.core.reasons import execution, observation, storage
from nbdag.execute.record import ExecutionRecord, decode_record, encode_record
from nbdag.store.entry import CacheEntry


def test_record_is_stored_by_literal_tags_and_ignores_unknown_ones():
    record = ExecutionRecord(
        "r1", 5.0, 1.5, "c0de", "x = 1", {"a": "1"}, {"up": "r0"}, {"x": "2"}, {"a": "3"}, ["y"]
    )
    entry = encode_record(record, {}, "notebook", "task", "key")
    fields = pickle.loads(entry.data[1:])
    assert fields == {
        "run_id": "r1",
        "created_at": 5.0,
        "duration": 1.5,
        "code_digest": "c0de",
        "source": "x = 1",
        "inputs": {"a": "1"},
        "predecessors": {"up": "r0"},
        "outputs": {"x": "2"},
        "mutations": {"a": "3"},
        "deletions": ["y"],
        "bytecode_version": record.bytecode_version,
    }
    data = b"\x02" + pickle.dumps(fields | {"future_tag": 1})
    assert (
        encode_record(decode_record(entry._replace(data=data), None), {}, "notebook", "task", "key") == entry
    )


def test_reasons_are_stored_by_tag_and_decoded_with_their_types():
    record = ExecutionRecord("r1", 5.0)
    record.external_effects = [observation.RanSubprocess()]
    record.uncacheable_reason = execution.UnserializableOutput(storage.PinCorrupt("a.pin"))
    entry = encode_record(record, {}, "notebook", "task", "key")
    assert pickle.loads(entry.data[1:])["not_stored"] == [["unserializable_output", ["pin_corrupt", "a.pin"]]]
    decoded = decode_record(entry, None)
    assert decoded.external_effects == record.external_effects
    assert decoded.uncacheable_reason == record.uncacheable_reason


def test_format1_messages_are_decoded_as_stored_text():
    data = pickle.dumps({"problem": "it failed", "outside": ["ran a subprocess"], "varies": ["read a clock"]})
    record = decode_record(CacheEntry("notebook", "task", "key", "", data, (), len(data)), None)
    assert record.uncacheable_reason == storage.StoredText("it failed")
    assert record.external_effects == [storage.StoredText("ran a subprocess")]
    assert record.nondeterminism_sources == [storage.StoredText("read a clock")]
