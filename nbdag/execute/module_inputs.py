"""Compute the digest that stands in a task's cache key for an input that is one of the user's modules."""

from nbdag.execute.job import Job
from nbdag.observe.context import iter_snapshot_code_units
from nbdag.serialization.snapshot import Snapshot


def is_user_module(snapshot: Snapshot) -> bool:
    return bool(snapshot.user_modules) and snapshot.value is snapshot.user_modules[0]


def compute_module_input_digest(job: Job, name: str) -> str | None:
    """Return a digest of the members of the input module `name` that the code of `job` can reach.

    If those members cannot be determined, or `job` is not a cell, return the digest of the whole module.
    """
    from nbdag.observe.module_member_fingerprints import compute_members_digest, find_member_names

    snapshot = job.inputs[name]
    other_inputs = [other for other in job.inputs.values() if not is_user_module(other)]
    code_units = [*job.body.get_code_units(job.namespace), *iter_snapshot_code_units(other_inputs)]
    module_names = {name, *(module.__name__.rpartition(".")[2] for module in snapshot.user_modules)}
    member_names = find_member_names(code_units, module_names)
    if member_names is None or not snapshot.digest or job.user_namespace is None:
        return snapshot.digest
    return compute_members_digest(snapshot.value, member_names)
