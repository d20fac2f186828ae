"""The dates of a run, and the environment variable that passes them from a scheduler to the run."""

import os
from datetime import datetime

DATE_PARAMETER_NAMES = ("logical_date", "data_interval_start", "data_interval_end")
TICK_ENVIRONMENT_VARIABLE = "NBDAG_TICK"


def get_default_dates() -> dict[str, datetime]:
    """Return the current time for each date parameter, for runs outside a schedule."""
    return dict.fromkeys(DATE_PARAMETER_NAMES, datetime.now().astimezone())


def read_tick_dates() -> dict[str, datetime] | None:
    """Return the date parameters that a schedule or a backfill passed to this process, or else None."""
    if not read_tick_origin():
        return None
    from zoneinfo import ZoneInfo

    _, interval_start, tick, *zone_key = os.environ[TICK_ENVIRONMENT_VARIABLE].split()
    datetimes = [datetime.fromisoformat(text) for text in (tick, interval_start, tick)]
    if zone_key:
        datetimes = [value.astimezone(ZoneInfo(zone_key[0])) for value in datetimes]
    return dict(zip(DATE_PARAMETER_NAMES, datetimes, strict=True))


def read_tick_origin() -> str | None:
    """Return "schedule" or "backfill" if one of them started this process, otherwise None."""
    return os.environ.get(TICK_ENVIRONMENT_VARIABLE, "").partition(" ")[0] or None


def build_tick_environment(origin: str, interval_start: datetime, tick: datetime) -> dict[str, str]:
    # tzlocal gives a zone the key "local" if it cannot find the zone's IANA name, such as "Europe/Paris". The
    # run then receives no zone name, and its dates have only their UTC offsets.
    zone_key = getattr(tick.tzinfo, "key", "local")
    fields = [origin, interval_start.isoformat(), tick.isoformat(), "" if zone_key == "local" else zone_key]
    return {TICK_ENVIRONMENT_VARIABLE: " ".join(fields)}
