import pytest

from nbdag.core.reasons.observation import FileChanged, RemovedFile, UsedNetwork
from nbdag.core.reasons.scheduling import (
    CodeChanged,
    ExceptionRaised,
    NotCached,
    NotRunYet,
    Pinned,
    TasksBecameStale,
    Unchanged,
)
from nbdag.core.requests import Explanation
from nbdag.core.states import TaskState, TaskStatus
from nbdag.render.text import (
    format_caption,
    format_duration,
    format_explanation,
    format_size,
    format_state_counts,
    format_status_line,
    format_uncached_total,
)


@pytest.mark.parametrize(
    ("status", "expected_line"),
    [
        (TaskStatus(), "○ t · not run yet"),
        (
            TaskStatus(TaskState.CACHED, Unchanged(), 0.012, 250.012),
            "✓ t · restored in 12 ms (saved 4 min 10 s)",
        ),
        (TaskStatus(TaskState.CACHED, Unchanged(), 0.002, 0.001), "✓ t · restored in 2 ms"),
        (TaskStatus(TaskState.CACHED, Pinned(), 0.002, pinned=True), "✓ t · restored in 2 ms · pinned"),
        (
            TaskStatus(TaskState.RAN, FileChanged("data/sales.csv"), 1.3, notes=(TasksBecameStale(2),)),
            "✓ t · ran in 1.3 s · data/sales.csv changed · 2 tasks are now stale",
        ),
        (TaskStatus(TaskState.STALE, CodeChanged()), "△ t · stale · code changed"),
        (
            TaskStatus(TaskState.FAILED, ExceptionRaised("KeyError"), 2),
            "✗ t · failed after 2.0 s · raised KeyError",
        ),
        (
            TaskStatus(TaskState.RUNNING, NotRunYet(), execution_seconds=90),
            "● t · running (took 1 min 30 s last time)",
        ),
        (TaskStatus(TaskState.RUNNING, NotRunYet(), progress=(3, 2000)), "● t · running, 3 of 2,000 done"),
    ],
)
def test_format_status_line_returns_expected_text(status, expected_line):
    assert format_status_line("t", status) == expected_line


def test_rounding_carries_into_the_next_unit():
    seconds = (0, 0.9996, 9.96, 59.6, 3599.7, 3660)
    assert [format_duration(s) for s in seconds] == ["<1 ms", "1.0 s", "10 s", "1 min", "1 h", "1 h 1 min"]
    assert [format_size(n) for n in (0, 999, 1000, 999_600, 4e8, 2e12)] == [
        *("0 B", "999 B", "1.0 kB", "1.0 MB", "400 MB", "2.0 TB")
    ]


def test_caption_of_cached_task_shows_original_execution_time():
    assert (
        format_caption(TaskStatus(TaskState.CACHED, Unchanged(), 0.01, 42, 3e6)) == "cached · 42 s · 3.0 MB"
    )


def test_state_counts_follow_enum_order():
    assert format_state_counts([TaskState.FAILED, TaskState.RAN, TaskState.RAN]) == "2 ran · 1 failed"


def test_explanation_omits_empty_sections():
    explanation = Explanation(
        "t", TaskStatus(TaskState.STALE, CodeChanged()), (), "-a\n+b", (("df", "`load`"),)
    )
    assert (
        format_explanation(explanation)
        == "△ t · stale · code changed\n\nCode\n  -a\n  +b\n\nInputs\n  df ← load"
    )


@pytest.mark.parametrize(
    ("reason", "notes"), [(RemovedFile("a.csv"), ()), (CodeChanged(), (NotCached(RemovedFile("a.csv")),))]
)
def test_uncached_status_gives_cause_and_remedy(reason, notes):
    line = format_status_line("load", TaskStatus(TaskState.RAN, reason, notes=notes))
    assert line.endswith("not cached: removes a.csv. Move that step to a cell of its own")


def test_uncached_total_lists_slowest_task_first():
    statuses = {
        "quick": TaskStatus(TaskState.RAN, UsedNetwork(), execution_seconds=2),
        "stored": TaskStatus(TaskState.RAN, CodeChanged(), execution_seconds=99),
        "slow": TaskStatus(
            TaskState.RAN, CodeChanged(), execution_seconds=40, notes=(NotCached(UsedNetwork()),)
        ),
    }
    assert format_uncached_total(statuses) == "Not reusable: 42 s (slow 40 s, quick 2.0 s)"
    assert format_uncached_total({"stored": statuses["stored"]}) == ""
