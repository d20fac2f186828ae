"""The ticks of a cron expression in a time zone. A tick is a time at which the expression fires.

Ticks are POSIX timestamps, because datetimes of one zone compare by local time, which repeats when daylight
saving time ends.
"""

import time
from collections.abc import Iterator
from datetime import datetime, tzinfo
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from nbdag.core.errors import NbdagError, format_suggestion

PRESETS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@quarterly": "0 0 1 */3 *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
FORMAT_HINT = ' Specify minute, hour, day, month and weekday, in quotes: "30 6 * * 1-5".'


class CronSchedule:
    """A validated cron `expression`: a preset, five fields, or six with seconds first."""

    def __init__(self, expression: str, tz: str | tzinfo | None = None) -> None:
        self.timezone = resolve_timezone(tz)
        fields = PRESETS.get(expression.strip().lower(), expression).upper().split()
        self.expression = " ".join(fields)
        # cronsim follows cron's rules for daylight saving time only if an expression has five fields. It
        # therefore iterates over `_minute_expression`, which omits the seconds field, and this class adds
        # `_second_offsets` to each minute that cronsim yields.
        self._minute_expression = " ".join(fields[-5:])
        try:
            self._second_offsets = sorted(CronSim(self.expression, datetime.now()).seconds)
        except CronSimError as error:
            hint = format_suggestion(expression, PRESETS) or FORMAT_HINT
            raise NbdagError(
                f"{expression!r} is not a cron expression: {str(error).lower()}.{hint}"
            ) from None
        if next(self.iter_ticks_after(time.time()), None) is None:
            raise NbdagError(f"the cron expression {expression!r} never fires. Check its day and month.")

    def iter_ticks_after(self, timestamp: float) -> Iterator[int]:
        """Yield the ticks later than `timestamp`, in ascending order."""
        for minute in CronSim(self._minute_expression, self.to_datetime(timestamp - 60)):
            for second in self._second_offsets:
                if (tick := int(minute.timestamp()) + second) > timestamp:
                    timestamp = tick
                    yield tick

    def get_previous_tick(self, tick: int) -> int:
        """Return the latest tick before `tick`, or `tick` itself if there is none."""
        minutes = CronSim(self._minute_expression, self.to_datetime(tick + 1), reverse=True)
        earlier_ticks = (
            int(minute.timestamp()) + second for minute in minutes for second in self._second_offsets[::-1]
        )
        return next((timestamp for timestamp in earlier_ticks if timestamp < tick), tick)

    def to_datetime(self, timestamp: float) -> datetime:
        return datetime.fromtimestamp(timestamp, self.timezone)


def resolve_timezone(tz: str | tzinfo | None) -> tzinfo:
    """Return the time zone that `tz` names, or the local one if `tz` is None."""
    if isinstance(tz, tzinfo):
        return tz
    try:
        if tz is not None:
            return ZoneInfo(tz)
        from tzlocal import get_localzone

        return get_localzone()
    except LookupError, ValueError, OSError:
        if tz is None:
            raise NbdagError("the local time zone is not known. Name one, such as 'Europe/Paris'.") from None
        hint = format_suggestion(tz, sorted(available_timezones())) or " Use a name such as 'Europe/Paris'."
        raise NbdagError(f"{tz!r} is not a time zone.{hint}") from None
