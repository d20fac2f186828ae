"""A process that writes to the store in a loop, and prints each operation after completing it."""

import itertools
import random
import sys

from nbdag.core.events import NodeFinished, RunFinished, RunStarted
from nbdag.core.reasons.storage import StoredText
from nbdag.core.requests import RunReport, RunRequest
from nbdag.core.states import TaskState, TaskStatus
from nbdag.history.writer import HistoryWriter
from nbdag.store import maintenance
from nbdag.store.store import open_store
from tests.support.cache_entries import SCOPE, is_entry_intact, make_entry, make_running_event


def make_random_entry(task, key):
    """Return an entry whose blobs, if any, come from a small pool, so that writers and `gc` contend."""
    rng = random.Random(f"{task}/{key}")
    return make_entry(
        task, key, sizes=rng.choice([(), (3000,), (500, 200_000)]), seed=f"pool {rng.randrange(12)}"
    )


def record_run(scope, task):
    writer = HistoryWriter(scope)
    status = TaskStatus(TaskState.RAN, StoredText("code changed"), seconds=1.5, started_at=1e9)
    request = RunRequest()
    for event in (
        RunStarted(request),
        make_running_event(task),
        NodeFinished(task, status),
        RunFinished(request, RunReport()),
    ):
        writer(event)


def run_write_loop(name, iteration_count):
    store, rng = open_store(), random.Random(name)
    report_progress("ready")
    for number in itertools.islice(itertools.count(), iteration_count):
        task = f"t{name}_{number}"
        store.put_entry(*make_random_entry(task, "superseded"))
        entry, blobs = make_random_entry(task, "newest")
        store.put_entry(entry, blobs, durable=True)
        report_progress("put", task)
        assert is_entry_intact(store, entry)
        record_run(f"{SCOPE}{name}", task)
        report_progress("run", task)
        if rng.random() < 0.1:
            store.pin_entry(entry)
            report_progress("pin", task)
        if rng.random() < 0.2:
            maintenance.collect_garbage()


def report_progress(*words):
    sys.stdout.write(" ".join(words) + "\n")
    sys.stdout.flush()


if __name__ == "__main__":
    import filelock  # noqa: F401  (or most kills would occur during this import)

    run_write_loop(sys.argv[1], int(sys.argv[2]))
