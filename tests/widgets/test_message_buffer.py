import pytest

from nbdag.core.cell_outputs import make_stream_output
from nbdag.widgets.message_buffer import MAX_STREAM_CHARACTERS, MessageBuffer


@pytest.fixture
def sent_batches():
    return []


@pytest.fixture
def message_buffer(sent_batches):
    return MessageBuffer(sent_batches.append, call_later=lambda seconds, callback: None)


def test_flush_merges_streams_and_keeps_latest_summary_and_status_line(message_buffer, sent_batches):
    for state in ("running", "ran"):
        message_buffer.queue_task_summary("task", {"state": state})
        message_buffer.queue_edit("set_status_line", "other", {"output_type": "display_data", "data": state})
    for text in "ab":
        message_buffer.queue_edit("append", "cell", make_stream_output("stdout", text))
    message_buffer.queue_edit("append", "cell", make_stream_output("stderr", "c"))
    message_buffer.flush()
    message_buffer.flush()
    [batch] = sent_batches
    assert batch["task_summaries"] == {"task": {"state": "ran"}}
    assert [edit["output"].get("text") or edit["output"]["data"] for edit in batch["edits"]] == [
        "ran",
        "ab",
        "c",
    ]


def test_flush_truncates_long_stream_and_reports_the_omission(message_buffer, sent_batches):
    message_buffer.queue_edit(
        "append", "cell", make_stream_output("stdout", "a" * 5 + "b" * MAX_STREAM_CHARACTERS)
    )
    message_buffer.flush()
    assert (
        sent_batches[0]["edits"][0]["output"]["text"]
        == "[earlier output not shown]\n" + "b" * MAX_STREAM_CHARACTERS
    )


def test_invalidate_cell_edits_resets_only_edited_cell_once(message_buffer, sent_batches):
    message_buffer.queue_edit("begin", "edited")
    for cell_id in ("untouched", "edited", "edited"):
        message_buffer.invalidate_cell_edits(cell_id)
    assert [[edit["operation"] for edit in batch["edits"]] for batch in sent_batches] == [["begin", "reset"]]
