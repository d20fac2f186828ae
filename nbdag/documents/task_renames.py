"""Recognise the renamed tasks of a document by their cells."""

from collections.abc import Mapping

from nbdag.store.documents import TaskIdentity


def find_task_renames(
    known_tasks: Mapping[str, TaskIdentity], current_tasks: Mapping[str, TaskIdentity]
) -> dict[str, str]:
    """Return the new name of each renamed task by its old name.

    Tasks are matched by cell id. Otherwise a missing task matches a new task if no other missing or new task
    has the same code digest.
    """
    names_by_cell_id = {task.cell_id: name for name, task in current_tasks.items() if task.cell_id}
    new_names: dict[str, str] = {}
    for name, task in sorted(known_tasks.items(), key=lambda item: item[1].is_removed):
        if task.cell_id in names_by_cell_id:
            new_names[name] = names_by_cell_id.pop(task.cell_id)
    unmatched_names = [name for name in known_tasks if name not in new_names]
    missing_names = [
        name for name in unmatched_names if name not in current_tasks and not known_tasks[name].is_removed
    ]
    added_names = [
        name
        for name in current_tasks.keys() - new_names.values()
        if name not in unmatched_names or known_tasks[name].is_removed
    ]
    for name in missing_names:
        digest = known_tasks[name].code_digest
        candidates = [other for other in added_names if current_tasks[other].code_digest == digest]
        if len(candidates) == 1 == sum(known_tasks[other].code_digest == digest for other in missing_names):
            new_names[name] = candidates[0]
    return {old_name: new_name for old_name, new_name in new_names.items() if old_name != new_name}


def merge_task_identities(
    known_tasks: Mapping[str, TaskIdentity],
    current_tasks: Mapping[str, TaskIdentity],
    renames: Mapping[str, str],
) -> dict[str, TaskIdentity]:
    """Return `current_tasks`, plus the other tasks of `known_tasks` marked as removed."""
    removed = {
        name: task._replace(is_removed=True) for name, task in known_tasks.items() if name not in renames
    }
    # The old name of each renamed task is listed as removed, so that the results stored under that name can
    # be evicted. Its identity is empty, so that it matches no cell.
    return dict.fromkeys(renames, TaskIdentity("", "", is_removed=True)) | removed | dict(current_tasks)
