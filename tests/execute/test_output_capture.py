"""A task's capture includes the output of its own threads, but not that of the kernel's threads."""

from threading import Thread

import pytest
from ipykernel.control import ControlThread

from nbdag.execute.output_capture import OutputDisplay


@pytest.mark.parametrize(("thread_type", "expected_texts"), [(Thread, ["hello\n"]), (ControlThread, [])])
def test_capture_includes_task_threads_but_not_kernel_threads(thread_type, expected_texts):
    thread = thread_type()
    thread.run = lambda: print("hello")
    with OutputDisplay().capture_outputs(None) as capture:
        thread.start()
        thread.join()
    assert [output["text"] for output in capture.get_outputs()] == expected_texts
