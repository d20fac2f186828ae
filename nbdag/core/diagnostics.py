"""Loggers for the causes of errors that nbdag handles."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from logging import Logger


def get_logger(module_name: str) -> Logger:
    """Return the logger of `module_name`. `logging` is imported on first use, which takes 10 ms."""
    import logging

    return logging.getLogger(module_name)
