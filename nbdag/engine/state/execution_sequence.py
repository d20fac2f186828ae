"""A digest of the nodes that this process has executed, in order.

Two processes with equal digests have executed the same code, and have then run or restored the same stored
results. The values that those results bound are therefore equal, which is known without loading or
fingerprinting them.
"""

from collections.abc import Mapping

from nbdag.core.hashing import compute_digest
from nbdag.engine.state.node_state import NodeResult, VariableVersion, serial_counter


class ExecutionSequence:
    def __init__(self, initial_digest: str) -> None:
        self.digest = initial_digest
        self.has_observed_tasks = False  # This is true once a stored result has had observations.
        # This digest covers the code of the executed nodes, but not their results.
        self._code_digest = initial_digest
        self._last_key: str | None = None  # This is the executed node that is lowest in the notebook.
        # The next three fields hold numbers from `serial_counter`, which also gives each new version its
        # `serial`. A version with a serial above `_boundary_serial` was bound after the last node whose
        # result is not stored.
        self._boundary_serial = 0
        # A version with a smaller serial was bound before code outside any node, such as a widget's callback,
        # last ran.
        self._callback_serial = 0
        # A version with a smaller serial was bound before the latest mutating node.
        self._mutation_serial = 0

    def append_result(
        self, result: NodeResult, previous: NodeResult | None, index_by_key: Mapping[str, int]
    ) -> None:
        """Add `result`, which replaces the `previous` result of its node."""
        if self.is_after_executed_nodes(result.node.key, index_by_key):
            self._last_key = result.node.key
        record = result.record
        is_stored = bool(result.entry and record and not previous and not record.has_omitted_values)
        if not previous or previous.code_digest != result.code_digest:
            versions = result.versions
            names = sorted(
                [name for name in versions if name.isidentifier() and not versions[name].is_mutation]
            )
            self._code_digest = compute_digest(f"{self._code_digest}{result.code_digest}{names}".encode())
        if record and is_stored and (record.requires_sequence or None not in record.input_digests.values()):
            self.digest = compute_digest(f"{self.digest}{record.run_id}".encode())
            self.has_observed_tasks |= bool(record.observations)
        else:
            self.mark_unstored_change()

    def mark_unstored_change(self) -> None:
        """Record that values may have changed in a way that no stored result describes.

        The digest then no longer identifies any value that was bound earlier.
        """
        self.digest = self._code_digest
        self._boundary_serial = next(serial_counter)

    def mark_callback(self) -> None:
        """Record that code outside any node, such as a widget's callback, may have mutated any value."""
        self._callback_serial = next(serial_counter)

    def mark_mutation(self, result: NodeResult) -> None:
        """Record that the node of `result` mutated objects, which any earlier version may share."""
        self._mutation_serial = min(
            (version.serial for version in result.versions.values()), default=result.serial
        )

    def may_have_untracked_mutation(self, version: VariableVersion, has_changed: bool | None) -> bool:
        """Return whether code outside any node may have mutated the value of `version`.

        Return False if `determines_version(version)` is false, because the sequence digest then does not
        stand for that value. `has_changed` says whether the value's current fingerprint differs from
        `version.digest`, and is None if either digest is missing.
        """
        if has_changed is False or not self.determines_version(version):
            return False
        return version.serial < self._callback_serial or bool(
            has_changed and version.serial >= self._mutation_serial
        )

    def is_after_executed_nodes(self, key: str, index_by_key: Mapping[str, int]) -> bool:
        """Return whether the node `key` is below every node that has been executed."""
        return index_by_key.get(self._last_key or "", -1) < index_by_key[key]

    def determines_version(self, version: VariableVersion) -> bool:
        """Return whether every node that was executed since `version` was bound has a stored result."""
        return version.serial > self._boundary_serial
