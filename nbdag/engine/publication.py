"""Select the results that may be pushed to the remote cache, and make their entries portable.

A portable entry holds no secret, and no path that is specific to this copy of the project.
"""

import os
import pickle
import sys
from collections.abc import Iterable
from typing import NamedTuple

from nbdag.core.reasons import remote as reasons
from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.error import ReasonError
from nbdag.core.reasons.observation import CalledUniqueValueFunction
from nbdag.core.reasons.scheduling import EarlierFormat, NotRunYet
from nbdag.core.reasons.storage import CheaperToRecompute
from nbdag.core.states import SUCCESS_STATES, TaskState
from nbdag.engine.state.engine_state import EngineState
from nbdag.execute.record import ExecutionRecord, decode_record, encode_record
from nbdag.execute.secret_guard import find_stored_secret, redact_record
from nbdag.execute.standalone_copy import get_copy_key
from nbdag.observe import observations
from nbdag.observe.files.portability import make_observation_portable, require_path_inside
from nbdag.serialization.digest_cache import compute_repr_digest
from nbdag.serialization.snapshot_cache import take_snapshot
from nbdag.store.store import CacheEntry, Store


class Publication(NamedTuple):
    entries: list[CacheEntry]  # The blobs of these entries are in the local store.
    withheld_tasks: dict[str, Reason]


class PublicationBuilder:
    def __init__(self, state: EngineState, store: Store, scope: str, project_directory: str) -> None:
        self._state = state
        self._store = store
        self._scope = scope
        self._project_directory = project_directory
        # A record holds unsalted digests of the environment variables and the inputs that its task read. A
        # reader of the remote could test guesses of a password against such a digest, so an entry that holds
        # the digest of a secret is withheld.
        self._secret_digests = [
            digest.encode()
            for secret in state.secrets.list_secrets()
            for digest in (compute_repr_digest(secret), take_snapshot(secret, None).digest)
            if digest
        ]

    def build_publication(self, tasks: Iterable[str]) -> Publication:
        publication = Publication([], {})
        for task in tasks:
            try:
                publication.entries.extend(list(map(self._make_entry_portable, self._list_entries(task))))
            except ReasonError as error:
                publication.withheld_tasks[task] = error.reason
        return publication

    def _list_entries(self, task: str) -> list[CacheEntry]:
        state, status = self._state, self._state.get_status(task)
        if status.pinned:
            raise ReasonError(reasons.ResultOverridden())
        result = state.node_results.get(task)
        if status.state not in SUCCESS_STATES or not (result and result.record):
            return [self._get_unvalidated_entry(task)]
        if result.entry:
            return [result.entry]
        items = self._store.list_map_items(self._scope, task) if result.node.options.map else []
        entries = [entry for entry in items if not entry.key.startswith(get_copy_key(""))]
        if not entries:
            raise ReasonError(result.record.uncacheable_reason or NotRunYet())
        return entries

    def _get_unvalidated_entry(self, task: str) -> CacheEntry:
        """Return the newest entry of `task`, if the task's code is unchanged and a parent task is outdated.

        Validating the entry would require running that parent, which may be an uncached database query, so
        the entry is published without validation. In any other case, raise `ReasonError`.
        """
        state, status = self._state, self._state.get_status(task)
        if (
            status.state in (TaskState.PENDING, TaskState.STALE)
            and not state.outdated_keys.isdisjoint(state.graph.get_parents(task))
            and (entry := self._store.get_newest_entry(self._scope, task))
            and decode_record(entry, self._store.read_blob, False).code_digest == state.bodies[task].digest
        ):
            return entry
        raise ReasonError(status.reason)

    def _make_entry_portable(self, entry: CacheEntry) -> CacheEntry:
        store, secrets = self._store, self._state.secrets
        record = decode_record(entry, store.read_blob)
        _require_shareable(record)
        digests = [digest for value in record.serialized_values for digest in value.blob_digests]
        if observation := observations.get_file_observation(record.observations):
            observation = make_observation_portable(observation, self._project_directory)
            record.observations = observations.replace_file_observation(record.observations, observation)
            digests += [digest for digest, _ in observation.get("stored_files", {}).values()]
        for name in observations.list_user_modules(record.observations):
            if path := getattr(sys.modules.get(name), "__file__", None):
                require_path_inside(path, self._project_directory)
        observation_bytes = pickle.dumps(observations.make_paths_relative(record.observations))
        if os.fsencode(os.path.join(self._project_directory, "")) in observation_bytes:
            raise ReasonError(reasons.DependsOnLocation())
        blobs = {digest: store.read_blob(digest) for digest in digests}
        # Secrets may have become known since the record was stored.
        if find_stored_secret(secrets, record, blobs):
            raise ReasonError(reasons.DependsOnSecret())
        portable = encode_record(redact_record(secrets, record), blobs, "", entry.task, entry.key)
        if secrets.find_origin([portable.data]) is not None or any(
            digest in portable.data or digest in observation_bytes for digest in self._secret_digests
        ):
            raise ReasonError(reasons.DependsOnSecret())
        store.blobs.write_blobs(blobs)
        return portable._replace(variant=compute_repr_digest(record.run_id))


def _require_shareable(record: ExecutionRecord) -> None:
    unique_values = (
        effect for effect in record.external_effects if type(effect) is CalledUniqueValueFunction
    )
    if reason := record.uncacheable_reason or next(unique_values, None):
        raise ReasonError(reason)
    if record.is_accepted:
        raise ReasonError(reasons.ResultOverridden())
    if not record.has_current_fingerprints:
        raise ReasonError(EarlierFormat())
    if record.has_omitted_values:
        raise ReasonError(CheaperToRecompute())
    if record.location:
        raise ReasonError(reasons.DependsOnLocation())
