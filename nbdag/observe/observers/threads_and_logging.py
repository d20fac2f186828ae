"""Effects that replay cannot repeat: running threads and configured loggers."""

from threading import Thread

from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.observation import ConfiguredLogger, LeftThreadRunning
from nbdag.observe import audit_hooks
from nbdag.observe.audit_hooks import EventArguments, EventListeners
from nbdag.observe.context import ObservationContext
from nbdag.observe.protocol import ObservationResult, Observer


class ThreadAndLoggingObserver(Observer[None]):
    def __init__(self, context: ObservationContext, result: ObservationResult) -> None:
        super().__init__(context, result)
        self.started_threads: list[Thread] = []

    def get_listeners(self) -> EventListeners:
        return {
            "nbdag.thread_start": self._on_thread_start,
            "nbdag.configure_logger": self._on_configure_logger,
        }

    def collect_observation(self) -> None:
        if any(thread.is_alive() for thread in self.started_threads):
            self._mark_uncacheable(LeftThreadRunning())

    def _on_thread_start(self, arguments: EventArguments) -> None:
        if audit_hooks.classify_caller() == "user":
            self.started_threads.append(arguments[0])

    def _on_configure_logger(self, _arguments: EventArguments) -> None:
        if audit_hooks.classify_caller() == "user":
            self._mark_uncacheable(ConfiguredLogger())

    def _mark_uncacheable(self, reason: Reason) -> None:
        if reason not in self.result.uncacheable_reasons:
            self.result.uncacheable_reasons.append(reason)
