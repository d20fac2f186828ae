"""The `%%task` cell magic, with its help text and completions."""

from nbdag.core.header import create_misplaced_header_error
from nbdag.core.options import FLAG_OPTIONS, OPTION_PARSERS, CachePolicy, TriggerRule
from nbdag.kernel.session import Session


def run_task_magic(session: Session, line: str, cell: str) -> None:
    """Make this cell a task: it is restored from the cache for as long as all that it reads is unchanged.

    Usage::

        %%task NAME [option=value ...]

    The cell is otherwise ordinary. Its inputs are inferred from the names that it reads, and executing
    it first brings those up to date. A first line `# task: NAME ...` means the same.

    deps=a,b          also run after these tasks
    outputs=x,y       only these names leave the task
    cache=auto|on|off `on` reuses a result although the task used the network, a subprocess or the calendar
    ttl=15m           as cache=on, for that long (s, m, h, d)
    version="expr"    as cache=on, while the expression has the same value
    files=data/*.h5   more input files, for reads that cannot be seen
    parallel          run in a worker process, beside other tasks
    map=item:items    run once for each element, each cached alone
    branch            the result names the dependent tasks to run, and the others are skipped
    when="x > 0"      skip unless true
    trigger=all_done  one of Airflow's trigger rules
    retries=2 retry_delay=5s timeout=10m
    bash              the body is a bash script
    script=file.py    the body is that file
    """
    session.execute_task_cell(line, cell)


def complete_task_header(session: Session, line: str) -> list[str]:
    """Return the completions for the last word of the partial header `line`."""
    *previous_words, word = line.split(" ")
    option, separator, value = word.partition("=")
    if len(previous_words) < 2:
        return []
    if not separator:
        return [
            name if name in FLAG_OPTIONS else f"{name}=" for name in OPTION_PARSERS if name.startswith(word)
        ]
    other_tasks = [name for name in session.engine.graph.task_names if name != previous_words[1]]
    choices = {
        "deps": other_tasks,
        "cache": list(map(str, CachePolicy)),
        "trigger": list(map(str, TriggerRule)),
    }
    return [choice for choice in choices.get(option, []) if choice.startswith(value.rpartition(",")[2])]


def reject_misplaced_header(session: Session, line: str) -> None:
    """Report a `%%task` line that is not the header of its cell, as after merging two cells."""
    raise create_misplaced_header_error(f"%%task {line}")
