"""`run_schedule` starts a process for each tick."""

import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil
import pytest

from nbdag.core.errors import NbdagError
from nbdag.history import reader
from nbdag.schedule.scheduler import run_schedule
from tests.support.clock import FakeClock
from tests.support.command_line import requires_posix

EXCLUSIVE_RUN_CODE = "os.mkdir('busy'); time.sleep(0.1); os.rmdir('busy')"


def get_logical_hours(runs):
    return [run.logical_date.hour for run in runs]


def test_each_tick_gets_process_log_and_dates(make_job):
    code = "print(os.getpid(), data_interval_start, d := logical_date, data_interval_end, d.tzinfo, sep='|')"
    runs = run_schedule(
        make_job(code), "@daily", "Europe/Paris", max_runs=2, clock=FakeClock("2025-03-29T12:00Z")
    )
    assert runs == reader.list_runs("nb")
    assert [(run.state, run.origin) for run in runs] == [("success", "schedule")] * 2
    first, second = (run.log.read_text().strip().split("|") for run in runs)
    assert first[0] != second[0]
    assert second[1:] == ["2025-03-30 00:00:00+01:00", *["2025-03-31 00:00:00+02:00"] * 2, "Europe/Paris"]


@requires_posix
def test_failures_and_crashes_do_not_stop_the_schedule(make_job):
    code = "assert logical_date.hour != 1, 'no data'\nif logical_date.hour == 2: os.kill(os.getpid(), 9)"
    runs = run_schedule(make_job(code), "@hourly", "UTC", max_runs=3, clock=FakeClock("2025-01-01T00:30Z"))
    assert [run.state for run in runs] == ["failed", "failed", "success"]
    assert "no data" in runs[0].log.read_text()
    assert "signal 9" in runs[1].log.read_text()
    assert runs[0].log.stat().st_mode & 0o077 == 0


def test_spawn_error_records_failed_run(make_job, tmp_path):
    job = replace(make_job(), cwd=tmp_path / "gone")
    [run] = run_schedule(job, "@hourly", max_runs=1, clock=FakeClock("2025-01-01T00:30Z"))
    assert run.state == "failed"
    assert "could not be started" in run.log.read_text()


@pytest.mark.parametrize(("catchup", "expected"), [(True, [2, 3, 4, 5]), (False, [5, 6, 7, 8])])
def test_catchup_controls_ticks_missed_during_downtime(make_job, catchup, expected):
    run_schedule(make_job(), "@hourly", "UTC", catchup, 1, clock=FakeClock("2025-01-01T00:30Z"))
    assert (
        get_logical_hours(
            run_schedule(make_job(), "@hourly", "UTC", catchup, 4, clock=FakeClock("2025-01-01T04:30Z"))
        )
        == expected
    )


@pytest.mark.parametrize(("catchup", "expected"), [(True, [1, 2, 3]), (False, [1, 4, 7])])
def test_catchup_controls_ticks_due_during_run(make_job, catchup, expected):
    clock = FakeClock("2025-01-01T00:30Z")

    def advance_clock_after_run(line):
        if "success" in line:
            clock.sleep(3 * 3600)

    assert (
        get_logical_hours(
            run_schedule(make_job(), "@hourly", "UTC", catchup, 3, log=advance_clock_after_run, clock=clock)
        )
        == expected
    )


def test_two_schedulers_share_the_ticks_and_never_overlap(make_job):
    def run_scheduler(_):
        return run_schedule(
            make_job(EXCLUSIVE_RUN_CODE), "@hourly", "UTC", max_runs=3, clock=FakeClock("2025-01-01T00:30Z")
        )

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run_scheduler, range(2)))
    assert get_logical_hours(reader.list_runs("nb")) == [1, 2, 3, 4, 5, 6]
    assert {run.state for run in reader.list_runs("nb")} == {"success"}


def test_each_job_variant_runs_on_every_tick(make_job):
    for region in "eu", "us":
        run_schedule(
            make_job(variant=region), "@hourly", "UTC", max_runs=1, clock=FakeClock("2025-01-01T00:30Z")
        )
    assert get_logical_hours(reader.list_runs("nb")) == [1, 1]


def test_overlap_allows_concurrent_runs(make_job):
    barrier_code = (
        "os.mkdir(str(logical_date.hour))\nwhile not {'1', '2'} <= set(os.listdir()): time.sleep(0.01)"
    )
    runs = run_schedule(
        make_job(barrier_code),
        "@hourly",
        "UTC",
        max_runs=2,
        overlap=True,
        clock=FakeClock("2025-01-01T00:30Z"),
    )
    assert [run.state for run in runs] == ["success"] * 2


def test_secrets_are_redacted_from_log(make_job):
    key = "first line of a key\nsecond lîne"
    code = "key = sys.stdin.buffer.read().decode(); print('using', key); raise ValueError(key)"
    job = make_job(code, stdin=key.encode())
    job.secrets.add_parameters({"private_key": key})
    [run] = run_schedule(job, "@hourly", max_runs=1, clock=FakeClock("2025-01-01T00:30Z"))
    log = run.log.read_text(encoding="utf-8")
    assert "using ********" in log
    assert not any(part in log or part in repr(job) for part in key.splitlines())


def test_schedule_rejects_zero_max_runs(make_job):
    with pytest.raises(NbdagError, match="at least 1"):
        run_schedule(make_job(), "@hourly", max_runs=0)


def start_scheduler_process(job, tmp_path):
    """Start a scheduler, and return it with the process whose id its first run writes to `pid`."""
    code = f"""
from nbdag.schedule.job import ScheduledJob
from nbdag.schedule.scheduler import run_schedule
run_schedule(ScheduledJob('nb', {job.command!r}, '.'), '* * * * * *')
"""
    scheduler = subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path)
    while not ((tmp_path / "pid").exists() and (pid := (tmp_path / "pid").read_text())):
        assert scheduler.poll() is None
        time.sleep(0.02)
    return scheduler, psutil.Process(int(pid))


@requires_posix
def test_sigterm_interrupts_run_and_kills_descendants(make_job, tmp_path):
    code = """
import subprocess, pathlib
try:
    pathlib.Path('pid').write_text(str(subprocess.Popen(['sleep', '100']).pid)); time.sleep(100)
finally:
    print('cleaned up')
"""
    scheduler, grandchild = start_scheduler_process(make_job(code), tmp_path)
    assert [run.state for run in reader.list_runs("nb")] == ["running"]
    scheduler.send_signal(signal.SIGTERM)
    assert scheduler.wait() == 0
    [run] = reader.list_runs("nb")
    assert run.state == "interrupted"
    assert "cleaned up" in run.log.read_text()
    with pytest.raises(psutil.NoSuchProcess):
        for _ in range(500):
            if grandchild.status() == psutil.STATUS_ZOMBIE:
                raise psutil.NoSuchProcess(grandchild.pid)
            time.sleep(0.02)


@requires_posix
def test_scheduler_waits_for_orphaned_run(make_job, tmp_path):
    code = """
from nbdag.history.writer import *
recorder, request = HistoryWriter('nb'), RunRequest(origin='schedule')
recorder(RunStarted(request)); os.mkdir('busy'); open('pid', 'w').write(str(os.getpid()))
time.sleep(1); os.rmdir('busy'); recorder(RunFinished(request, RunReport()))
"""
    scheduler, _ = start_scheduler_process(make_job(code), tmp_path)
    scheduler.kill()
    scheduler.wait()
    run_schedule(make_job(EXCLUSIVE_RUN_CODE), "@hourly", max_runs=1, clock=FakeClock("2025-01-01T00:30Z"))
    assert [run.state for run in reader.list_runs("nb")] == ["success", "success"]
