"""Evaluate the Python expressions in a task's `when=` and `version=` options."""

from collections.abc import Callable

from nbdag.analysis.cell_parser import add_header_reads
from nbdag.core.def_use import DefUse
from nbdag.core.errors import NbdagError
from nbdag.core.interrupts import InterruptibleBlock
from nbdag.core.options import TaskOptions
from nbdag.execute.job import Job
from nbdag.serialization.digest_cache import thread_digest_cache
from nbdag.serialization.fingerprints import compute_snapshot
from nbdag.serialization.snapshot import Namespace

# A job's inputs hold the fingerprint of the `version=` expression's value under this name.
VERSION_INPUT_NAME = "<version>"


def evaluate_condition(job: Job, expression: str) -> bool:
    with InterruptibleBlock():
        return bool(eval(compile(expression, f"<when of {job.node.key}>", "eval"), _get_namespace(job)))


def bind_version_expression(job: Job, expression: str) -> Callable[[], str]:
    """Return a function that evaluates `expression` on the current inputs of `job`, giving a fingerprint."""
    task, namespace = job.node.key, _get_namespace(job)
    code = compile(expression, f"<version of {task}>", "eval")
    names = add_header_reads(DefUse(), TaskOptions(version=expression)).reads
    variables = {name: namespace[name] for name in names if name in namespace}

    def compute_version_digest() -> str:
        try:
            with InterruptibleBlock():
                value = eval(code, dict(variables))
        finally:
            thread_digest_cache.clear()
        snapshot = compute_snapshot(value, None)
        if snapshot.digest is None:
            raise NbdagError(
                f"`version=` of task {task!r} gave a {type(value).__name__}, which cannot be compared "
                "between runs. Make it return plain data, such as a timestamp, a count or fetched rows."
            )
        return snapshot.digest

    return compute_version_digest


def _get_namespace(job: Job) -> Namespace:
    if function := job.body.function:
        return getattr(function, "__globals__", {}) | job.namespace  # a `partial` has no globals
    return job.namespace
