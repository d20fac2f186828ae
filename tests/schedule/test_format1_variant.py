"""Schedule state of format 1 is found although the rule for secret parameters has changed."""

from dataclasses import replace
from pathlib import Path

from nbdag.cli.scheduled_jobs import JobSpec
from nbdag.kernel.engine_factory import create_engine
from nbdag.schedule.cron import CronSchedule
from nbdag.schedule.locks import ScheduleLocks


def test_last_tick_survives_reclassified_parameter():
    spec = JobSpec((), {"pass_threshold": 0.75, "password": "hunter2", "rows": 3})
    job = spec.build_job(create_engine("nb"), [], Path(), bytes)
    cron = CronSchedule("@hourly", "UTC")
    format1_job = replace(job, variant="[[], {'rows': 3}]", format1_variant=None)
    assert ScheduleLocks(format1_job, cron).claim_tick(3600)
    assert job.variant == "[[], {'pass_threshold': 0.75, 'rows': 3}]"
    assert ScheduleLocks(job, cron).get_last_claimed_tick(7200) == 3600
