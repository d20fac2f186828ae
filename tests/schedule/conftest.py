"""Fixtures for the schedule tests."""

import sys

import pytest

from nbdag.schedule.job import ScheduledJob


@pytest.fixture
def make_job(tmp_path):
    """Return a factory of jobs that run Python `code` with the tick's dates bound."""

    def build_job(code="", **options):
        prelude = "import os, sys, time, nbdag.schedule.dates as d; globals().update(d.read_tick_dates())\n"
        return ScheduledJob("nb", [sys.executable, "-c", prelude + code], tmp_path, **options)

    return build_job
