"""The `logging` records that a task emits, which a restore sends to the handlers again.

A record that reaches only a console handler is not stored here, because the task's stored output has its
text.
"""

import sys
from typing import TYPE_CHECKING, Any

from nbdag.core.reasons.observation import LogRecordLimitExceeded
from nbdag.observe.audit_hooks import EventArguments, EventListeners
from nbdag.observe.context import ObservationContext
from nbdag.observe.protocol import ObservationResult, Observer

# `logging` is imported only on use, so that a task which emits no record does not pay for the import.
if TYPE_CHECKING:
    import logging

type RecordFields = dict[str, Any]

MAX_STORED_RECORDS = 100_000
# These fields are not stored. A replayed record gets the time, the process and the thread of the replay. Its
# arguments and its exception are stored as formatted text, in `msg` and `exc_text`.
OMITTED_FIELDS = frozenset(
    {"args", "asctime", "created", "exc_info", "message", "msecs", "relativeCreated"}
    | {"process", "processName", "taskName", "thread", "threadName"}
)
KERNEL_LOGGER_NAMES = frozenset({"nbdag", "IPKernelApp", "traitlets", "tornado", "asyncio"})
PLAIN_TYPES = (str, int, float, bool, type(None))


class LogRecordObserver(Observer[list[RecordFields]]):
    def __init__(self, context: ObservationContext, result: ObservationResult) -> None:
        super().__init__(context, result)
        self.records: list[RecordFields] = []
        # The event is raised once for each handler of a record. Comparing with `latest_record` ensures that
        # the record is stored only once.
        self.latest_record: logging.LogRecord | None = None

    def get_listeners(self) -> EventListeners:
        return {"nbdag.log_record": self._on_log_record}

    def collect_observation(self) -> list[RecordFields] | None:
        self.latest_record = None  # The record's arguments would keep the user's values alive.
        if len(self.records) > MAX_STORED_RECORDS:
            self.result.uncacheable_reasons.append(LogRecordLimitExceeded(MAX_STORED_RECORDS))
        return self.records or None

    @staticmethod
    def finish_replay(observation: list[RecordFields]) -> None:
        """Send the records in `observation` to their loggers' handlers.

        What the handlers print during a replay is discarded, since the stored outputs include it.
        """
        import logging

        for fields in observation:
            logging.getLogger(fields["name"]).callHandlers(logging.makeLogRecord(fields))

    def _on_log_record(self, arguments: EventArguments) -> None:
        handler, record = arguments
        if (
            record is not self.latest_record
            and len(self.records) <= MAX_STORED_RECORDS
            and not _is_console_handler(handler)
            and str(record.name).partition(".")[0] not in KERNEL_LOGGER_NAMES
            and _is_attached_to_logger(handler, record.name)
        ):
            self.latest_record = record
            self.records.append(_get_record_fields(record))


def _is_console_handler(handler: logging.Handler) -> bool:
    import logging

    return isinstance(handler, logging.StreamHandler) and handler.stream in (sys.stdout, sys.stderr)


def _is_attached_to_logger(handler: logging.Handler, logger_name: str) -> bool:
    """Return whether `handler` belongs to the logger `logger_name` or to one of its ancestors.

    The target of a `QueueListener` or a `MemoryHandler` belongs to no logger. Its records are not stored
    separately, because the queue or buffer forwards each replayed record to that target.
    """
    import logging

    logger: logging.Logger | None = logging.getLogger(logger_name)
    while logger and handler not in logger.handlers:
        logger = logger.parent
    return logger is not None


def _get_record_fields(record: logging.LogRecord) -> RecordFields:
    fields = {
        name: value if type(value) in PLAIN_TYPES else str(value)
        for name, value in vars(record).items()
        if name not in OMITTED_FIELDS and name != "msg"
    }
    try:
        fields["msg"] = record.getMessage()
    except TypeError, ValueError, KeyError:
        # `logging` reports an invalid format string without raising, so this function must not raise either.
        fields["msg"] = str(record.msg)
    if record.exc_info:
        import logging

        fields["exc_text"] = logging.Formatter().formatException(record.exc_info)
    return fields
