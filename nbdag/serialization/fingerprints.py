"""Computes uncached snapshots. The pickler is imported on first use, since scalars do not need it."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

from nbdag.serialization.snapshot import Snapshot

if TYPE_CHECKING:
    from nbdag.serialization.fingerprint_pickler import compute_snapshot as compute_snapshot
else:

    def compute_snapshot(*arguments: Any, **keywords: Any) -> Snapshot:
        return _import_compute_snapshot()(*arguments, **keywords)


@cache
def _import_compute_snapshot() -> Callable[..., Snapshot]:
    from nbdag.serialization import fingerprint_pickler

    return fingerprint_pickler.compute_snapshot
