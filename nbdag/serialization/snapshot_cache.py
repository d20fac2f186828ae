"""Takes the snapshot of a value at most once between two executions of user code."""

import pickle
from collections.abc import Collection, Mapping
from time import thread_time
from typing import Any

from nbdag.core.object_identity import get_object_id
from nbdag.serialization.canonical_nan import find_nan_module
from nbdag.serialization.digest_cache import cache_buffer_digests, compute_digest, thread_digest_cache
from nbdag.serialization.fingerprints import compute_snapshot
from nbdag.serialization.snapshot import Namespace, Snapshot, is_small_scalar

SLOW_SNAPSHOT_SECONDS = 0.005


def take_snapshot(value: Any, user_namespace: Mapping[str, Any] | None) -> Snapshot:
    """Return the snapshot of `value`, from the cache if possible.

    The globals of a function defined in `user_namespace` are recorded by name, in `global_names`. The globals
    that any other user function uses are part of the fingerprint.
    """
    if is_small_scalar(value):
        if value != value and (nan_module := find_nan_module(value)):
            # The pickle consists of the opcodes GLOBAL (`c`) and STOP (`.`).
            pickle_bytes = f"c{nan_module}\nnan\n.".encode()
        else:
            pickle_bytes = pickle.dumps(value, 5)
        strings = (value,) if isinstance(value, str) else ()
        return Snapshot(value, compute_digest(pickle_bytes), None, pickle_bytes, sampled_strings=strings)
    return find_cached_snapshot(value, user_namespace) or _compute_and_cache_snapshot(value, user_namespace)


def take_variable_snapshot(value: Any, user_namespace: Mapping[str, Any] | None) -> Snapshot:
    """Return the snapshot of `value`, which is a variable that later tasks may read.

    Unlike `take_snapshot`, this function also records a `ReferenceState` if `value` supports one. The
    snapshot is then reused after user code has run, for as long as that state is current.
    """
    if user_namespace is None or is_small_scalar(value):
        return take_snapshot(value, user_namespace)
    if snapshot := find_cached_snapshot(value, user_namespace):
        return snapshot
    from nbdag.serialization.reference_state import capture_reference_state  # deferred for start-up time

    # `state` is captured before the snapshot is taken. If another thread mutates the value in between,
    # `state.is_current` then returns False, so the snapshot is not reused.
    state = capture_reference_state(value, user_namespace)
    snapshot = _compute_and_cache_snapshot(value, user_namespace)
    if state and snapshot.digest:
        snapshot.reference_state = state
        thread_digest_cache.verifiable_snapshots[get_object_id(value)] = snapshot, user_namespace
    return snapshot


def find_cached_snapshot(value: Any, user_namespace: Mapping[str, Any] | None) -> Snapshot | None:
    """Return the snapshot of `value` if one was taken since user code last ran, or is provably current."""
    snapshots: dict[tuple[int, int], Snapshot] = thread_digest_cache.snapshots
    if snapshot := snapshots.get(key := (id(value), id(user_namespace))):
        return snapshot
    verifiable_snapshots: dict[int, tuple[Snapshot, object]] = thread_digest_cache.verifiable_snapshots
    candidate, namespace = verifiable_snapshots.get(get_object_id(value), (None, None))
    if not candidate or namespace is not user_namespace:
        return None
    if candidate.reference_state and candidate.reference_state.is_current():
        snapshots[key] = candidate
        return candidate
    candidate.reference_state = None
    del verifiable_snapshots[get_object_id(value)]
    return None


def _compute_and_cache_snapshot(value: Any, user_namespace: Mapping[str, Any] | None) -> Snapshot:
    start_time = thread_time()  # CPU time does not depend on system load.
    snapshot = compute_snapshot(value, user_namespace)
    snapshot.capture_seconds = max(thread_time() - start_time, snapshot.estimated_cost_seconds)
    thread_digest_cache.snapshots[id(value), id(user_namespace)] = snapshot
    return snapshot


def expire_snapshots() -> None:
    """Discard the cached digests and snapshots, except the snapshots that have a `reference_state`.

    `find_cached_snapshot` checks that state before it returns such a snapshot. Call `expire_snapshots` before
    and after a task's code runs.
    """
    thread_digest_cache.buffer_digests.clear()
    thread_digest_cache.snapshots.clear()


def evict_unbound_snapshots(namespace: Namespace) -> None:
    """Evict the snapshots of values that `namespace` no longer binds, so that those values can be freed."""
    if _pop_unbound_snapshots(namespace):
        thread_digest_cache.buffer_digests.clear()
        for snapshot in thread_digest_cache.snapshots.values():
            cache_buffer_digests(snapshot.buffers, snapshot.buffer_digests)


def evict_released_values(
    namespace: Namespace, released_digests: Collection[str], retained_digests: Collection[str]
) -> None:
    """Evict the snapshots of values that `namespace` does not bind, and the digests of their buffers.

    The cached digests of the buffers in `released_digests` are evicted too. The cached digests in
    `retained_digests` are kept in any case.
    """
    evicted_digests = set(released_digests).union(
        *(snapshot.buffer_digests for snapshot in _pop_unbound_snapshots(namespace))
    )
    evicted_digests.difference_update(retained_digests)
    buffer_digests = thread_digest_cache.buffer_digests
    for key in [key for key, (digest, _) in buffer_digests.items() if digest in evicted_digests]:
        del buffer_digests[key]


def _pop_unbound_snapshots(namespace: Namespace) -> list[Snapshot]:
    snapshots, verifiable_snapshots = thread_digest_cache.snapshots, thread_digest_cache.verifiable_snapshots
    if not (snapshots or verifiable_snapshots):
        return []
    bound_ids = set(map(get_object_id, namespace.values()))
    keys = [key for key, snapshot in snapshots.items() if get_object_id(snapshot.value) not in bound_ids]
    return [
        *map(snapshots.pop, keys),
        *(verifiable_snapshots.pop(value_id)[0] for value_id in verifiable_snapshots.keys() - bound_ids),
    ]


def evict_cheap_snapshots() -> None:
    """Evict the snapshots that are cheap to retake, because a thread may mutate values between cells.

    A snapshot that has a `reference_state` is verified when it is next used. Any other snapshot is kept only
    if its `capture_seconds` is at least `SLOW_SNAPSHOT_SECONDS`.
    """
    snapshots = thread_digest_cache.snapshots
    for key, snapshot in list(snapshots.items()):
        if snapshot.reference_state or snapshot.capture_seconds < SLOW_SNAPSHOT_SECONDS:
            del snapshots[key]
