"""Limits the fraction of the kernel's time that an expensive refresh may use."""

import time
from collections.abc import Callable

# The arguments are a delay in seconds and a callback.
CallLater = Callable[[float, Callable[[], None]], object]

# After a refresh, the next one is delayed by a cooldown of this multiple of the refresh's duration. Refreshes
# therefore use at most about a ninth of the time.
COOLDOWN_FACTOR = 8
# Idle time earns a credit of at most this many seconds, from which cooldowns are deducted. After an idle
# period, refreshes are therefore not delayed until their cooldowns add up to this amount.
MAX_BURST_SECONDS = 1.0


class Throttle:
    def __init__(self, refresh: Callable[[], None], call_later: CallLater) -> None:
        self._refresh = refresh
        self._call_later = call_later
        self._next_allowed_time = 0.0
        self._is_timer_pending = False
        self.is_dirty = False

    def refresh_if_dirty(self) -> None:
        """If `is_dirty` is set, refresh now, or schedule a refresh for the end of the cooldown."""
        remaining_seconds = self._next_allowed_time - time.monotonic()
        if self.is_dirty and remaining_seconds <= 0:
            self.refresh_now()
        elif self.is_dirty and not self._is_timer_pending:
            self._is_timer_pending = True
            self._call_later(remaining_seconds, self._on_timer)

    def refresh_now(self) -> None:
        self.is_dirty = False
        start_time = time.monotonic()
        self._refresh()
        end_time = time.monotonic()
        cooldown_seconds = COOLDOWN_FACTOR * (end_time - start_time)
        self._next_allowed_time = (
            max(self._next_allowed_time, end_time - MAX_BURST_SECONDS) + cooldown_seconds
        )

    def _on_timer(self) -> None:
        self._is_timer_pending = False
        self.refresh_if_dirty()
