"""The plan of one run: the nodes to bring up to date, and the tasks that bypass the cache."""

from collections.abc import Mapping, Set

from msgspec import Struct

from nbdag.core.reasons.base import Reason


class RunPlan(Struct, frozen=True):
    keys: Set[str]  # the nodes to bring up to date
    targets: Set[str]  # the nodes to run or restore even if they are up to date
    force_reasons: Mapping[str, Reason]  # the tasks that bypass the cache
    stops_at_failed_plain_cell: bool = False  # a failed plain cell blocks every later node
