"""A high rate of writes reaches a sink in batches, complete and in order."""

import csv
import io
import subprocess
import sys
import threading
from types import BuiltinMethodType, SimpleNamespace

import pytest

from nbdag.execute import output_capture, stream_batching
from nbdag.execute.output_capture import OutputDisplay, suspend_capture
from tests.support.waiting import wait_until

LINE_COUNT = 5000
EXPECTED_TEXT = "".join(f"{index}\n" for index in range(LINE_COUNT))


@pytest.fixture
def outputs(monkeypatch):
    monkeypatch.setattr(output_capture, "MAX_UNBATCHED_WRITES_PER_SECOND", 10)
    return []


def print_lines():
    for index in range(LINE_COUNT):
        print(index)


def join_texts(outputs):
    return "".join(output["text"] for output in outputs)


def test_writes_are_batched_and_keep_the_order_of_the_streams(outputs, monkeypatch):
    for name in ("stdout", "stderr"):
        monkeypatch.setattr(sys, name, io.StringIO())
    with OutputDisplay().capture_outputs(outputs.append) as capture:
        print_lines()
        print("warning", file=sys.stderr)
        print_lines()
    assert join_texts(outputs) == f"{EXPECTED_TEXT}warning\n{EXPECTED_TEXT}"
    assert len(outputs) < LINE_COUNT / 10
    assert [output["name"] for output in capture.get_outputs()] == ["stdout", "stderr", "stdout"]


def test_long_writes_are_batched_before_the_limit_on_writes_is_reached(monkeypatch):
    monkeypatch.setattr(output_capture, "time", SimpleNamespace(monotonic=lambda: 0))
    outputs, line = [], "x" * 999 + "\n"
    with OutputDisplay().capture_outputs(outputs.append):
        for _ in range(LINE_COUNT):
            sys.stdout.write(line)
    assert join_texts(outputs) == line * LINE_COUNT
    assert [output["text"] for output in outputs[:1000]] == [line] * 1000
    assert len(outputs) < LINE_COUNT / 2


def test_last_batch_arrives_while_the_task_is_still_running(outputs):
    with OutputDisplay().capture_outputs(outputs.append):
        print_lines()
        wait_until(lambda: join_texts(outputs) == EXPECTED_TEXT)


@pytest.mark.parametrize(
    "action",
    [lambda: sys.stdout.flush(), lambda: subprocess.run(["true"], check=True)],
    ids=["flush", "subprocess"],
)
def test_last_batch_is_sent_before_an_action(outputs, monkeypatch, action):
    monkeypatch.setattr(stream_batching.StreamBatch, "_flush_periodically", lambda _: None)
    with OutputDisplay().capture_outputs(outputs.append):
        print_lines()
        action()
        assert join_texts(outputs) == EXPECTED_TEXT


def test_last_batch_is_sent_when_the_task_raises(outputs):
    def print_and_raise():
        with OutputDisplay().capture_outputs(outputs.append):
            print_lines()
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        print_and_raise()
    assert join_texts(outputs) == EXPECTED_TEXT


@pytest.fixture
def stdout(monkeypatch):
    """Return a function that installs a new `sys.stdout`, in a process that appears to have one thread."""
    monkeypatch.setattr(stream_batching, "MIN_WRITES_PER_INTERVAL", 0)
    monkeypatch.setattr(threading, "enumerate", lambda: [threading.current_thread()])

    def install_stream():
        monkeypatch.setattr(sys, "stdout", io.StringIO())
        return sys.stdout

    return install_stream


def is_writing_directly():
    return isinstance(sys.stdout.write, BuiltinMethodType)


def test_direct_writes_keep_their_text_and_end_with_the_capture(outputs, stdout):
    stream = stdout()
    with OutputDisplay().capture_outputs(outputs.append):
        print_lines()
        wait_until(is_writing_directly)
        assert sys.stdout.write("é\r\n\udc80") == 4
        with pytest.raises(TypeError):
            sys.stdout.write(b"bytes")
    print("after")
    assert (join_texts(outputs), stream.getvalue()) == (f"{EXPECTED_TEXT}é\r\n\udc80", "after\n")


def test_write_method_that_outlives_its_batch_still_writes(outputs, stdout):
    stream = stdout()
    with OutputDisplay().capture_outputs(outputs.append) as capture:
        print_lines()
        writer = csv.writer(sys.stdout)
        writer.writerow("a")
        capture.close_batch()
        writer.writerow("b")
        print("c")
    writer.writerow("d")
    assert (join_texts(outputs), stream.getvalue()) == (f"{EXPECTED_TEXT}a\r\nb\r\nc\n", "d\r\n")


def test_prints_of_sink_and_suspended_block_are_not_captured(outputs, stdout):
    def append_and_print(output):
        outputs.append(output)
        print(end="+")

    stream = stdout()
    with OutputDisplay().capture_outputs(append_and_print):
        print_lines()
        with suspend_capture():
            print(end="-")
    assert join_texts(outputs) == EXPECTED_TEXT
    assert sorted(stream.getvalue()) == [*"+" * len(outputs), "-"]


@pytest.mark.parametrize("is_started_first", [True, False])
def test_print_of_foreign_thread_is_not_captured(outputs, stdout, monkeypatch, is_started_first):
    stream, may_print = stdout(), threading.Event()
    thread = threading.Thread(target=lambda: may_print.wait() and print("foreign"))
    if is_started_first:
        monkeypatch.setattr(threading, "enumerate", lambda: [threading.current_thread(), thread])
        thread.start()
    with OutputDisplay().capture_outputs(outputs.append):
        print_lines()
        if not is_started_first:
            thread.name = "nbdag-test"
            thread.start()
        may_print.set()
        thread.join()
    assert (join_texts(outputs), stream.getvalue()) == (EXPECTED_TEXT, "foreign\n")
