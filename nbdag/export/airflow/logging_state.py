"""Passes the logging configuration that a task set up to the processes of downstream tasks."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from nbdag.core.errors import NbdagError

LOGGER_ATTRIBUTES = ("level", "propagate", "disabled", "filters", "handlers")
STANDARD_STREAMS = ("stdout", "stderr")
# A description holds a handler's class and its attributes. The `lock` attribute is omitted, and `stream`
# holds "stdout", "stderr" or None instead of a file object.
HandlerDescription = tuple[type[logging.Handler], dict[str, Any]]


def read_logging_state() -> dict[tuple[str, str], Any]:
    """Return each logger's attributes, by the name of the logger and of the attribute."""
    state: dict[tuple[str, str], Any] = {("", "disable"): logging.root.manager.disable}
    for name, logger in {"": logging.root, **logging.root.manager.loggerDict}.items():
        if isinstance(logger, logging.Logger):
            state |= {(name, attribute): getattr(logger, attribute) for attribute in LOGGER_ATTRIBUTES}
            state[name, "filters"] = list(logger.filters)
            state[name, "handlers"] = [(handler, dict(vars(handler))) for handler in logger.handlers]
    return state


def find_logging_changes(
    initial_state: dict[tuple[str, str], Any], new_packages: set[str]
) -> dict[tuple[str, str], Any]:
    """Return the logger attributes that differ from `initial_state`, in a form that can be pickled.

    `new_packages` names the modules that the task imported. The handlers of those modules' loggers are
    omitted, because a downstream task that imports such a module gets its handlers from the import.
    """
    default_logger = logging.Logger("")
    changes = {}
    for (name, attribute), value in read_logging_state().items():
        if value == initial_state.get((name, attribute), getattr(default_logger, attribute, None)):
            continue
        if attribute != "handlers":
            changes[name, attribute] = value
        elif name.partition(".")[0] not in new_packages:
            changes[name, attribute] = [_describe_handler(handler) for handler, _ in value]
    return changes


def apply_logging_changes(changes: dict[tuple[str, str], Any]) -> None:
    for (name, attribute), value in changes.items():
        _set_attribute(name, attribute, [*map(_create_handler, value)] if attribute == "handlers" else value)


@contextmanager
def isolate_logging() -> Iterator[None]:
    """Give the block an unconfigured root logger, as a kernel has, and then restore Airflow's configuration.

    `logging.basicConfig` does nothing while the root logger has Airflow's handlers.
    """
    initial_state = read_logging_state()
    logging.root.handlers = []
    logging.root.setLevel(logging.WARNING)
    try:
        yield
    finally:
        default_logger = logging.Logger("")
        for (name, attribute), value in read_logging_state().items():
            initial_value: Any = initial_state.get(
                (name, attribute), getattr(default_logger, attribute, None)
            )
            if value != initial_value:
                is_handlers = attribute == "handlers"
                _set_attribute(
                    name, attribute, [pair[0] for pair in initial_value] if is_handlers else initial_value
                )


def _set_attribute(logger_name: str, attribute: str, value: Any) -> None:
    logger = logging.getLogger(logger_name)
    if attribute == "disable":
        logging.disable(value)
    elif attribute == "level":
        logger.setLevel(value)  # Unlike an assignment, this call clears the loggers' cached levels.
    else:
        setattr(logger, attribute, list(value) if isinstance(value, list) else value)


def _describe_handler(handler: logging.Handler) -> HandlerDescription:
    attributes = {name: value for name, value in vars(handler).items() if name != "lock"}
    if isinstance(handler, logging.FileHandler):
        # The downstream task opens the file when it first logs a message, and must not truncate the file.
        attributes |= {"stream": None, "mode": "a"}
    elif "stream" in attributes:
        names = [name for name in STANDARD_STREAMS if getattr(sys, name) is attributes["stream"]]
        if not names:
            raise NbdagError(
                f"the logging handler {handler!r} writes to a stream that other Airflow tasks cannot reach. "
                "Log to a file, to stdout or to stderr."
            )
        attributes["stream"] = names[0]
    return type(handler), attributes


def _create_handler(description: HandlerDescription) -> logging.Handler:
    handler_class, attributes = description
    handler = handler_class.__new__(handler_class)
    logging.Handler.__init__(handler)
    vars(handler).update(attributes)
    if attributes.get("stream") in STANDARD_STREAMS:
        vars(handler)["stream"] = getattr(sys, attributes["stream"])
    return handler
