"""Decide whether an existing notebook or program can still look up a task's results."""

import os

from nbdag.store import documents


class ReachabilityCheck:
    def __init__(self) -> None:
        self._records = {record.id: record for record in documents.list_records()}
        self._has_file_by_scope: dict[str, bool] = {}

    def is_reachable(self, scope: str, task: str) -> bool:
        if scope not in self._has_file_by_scope:
            self._has_file_by_scope[scope] = self._has_file(scope)
        identity = self._records[scope].tasks.get(task) if scope in self._records else None
        return self._has_file_by_scope[scope] and not (identity and identity.is_removed)

    def _has_file(self, scope: str) -> bool:
        if record := documents.find_record(self._records, scope):
            return record.has_file()
        # A scope without a `DocumentRecord` is either a file's path from storage format 1, or the working
        # directory of an interactive console.
        path = scope.rpartition(documents.LABEL_SEPARATOR)[0]
        return not os.path.isabs(scope) or os.path.lexists(scope) or os.path.lexists(path)
