from datetime import UTC, datetime

import pytest

from nbdag.kernel import cell_requests
from nbdag.kernel.cell_requests import RequestReader, Succession

CLIENT_START_TIME = 1_000_000  # the client's clock is independent of the kernel's
SEPARATE, IMMEDIATE, QUEUED = Succession


@pytest.mark.parametrize(
    ("sent_times", "expected_successions"),
    [
        ((0, 0.001, 0.002), [SEPARATE, QUEUED, QUEUED]),  # Run All queues all cells at once.
        ((0, 0.15, 0.3), [SEPARATE, IMMEDIATE, IMMEDIATE]),  # The client waits for each reply.
        ((0, 0.05, 0.24), [SEPARATE, QUEUED, QUEUED]),  # The page sends more slowly than the kernel executes.
        ((0, 0.001, 5), [SEPARATE, QUEUED, SEPARATE]),  # The user executes the third cell later.
    ],
)
def test_begin_request_infers_succession_from_timing(monkeypatch, sent_times, expected_successions):
    reader = RequestReader()
    successions = []
    kernel_time = 0
    monkeypatch.setattr(cell_requests, "monotonic", lambda: kernel_time)
    for index, seconds in enumerate(sent_times):
        message = {"header": {"date": datetime.fromtimestamp(CLIENT_START_TIME + seconds, UTC)}}
        kernel_time = max(kernel_time, seconds)
        successions.append(reader.begin_request("pass", str(index), message).succession)
        kernel_time += 0.1
        reader.end_request()
    assert successions == expected_successions
