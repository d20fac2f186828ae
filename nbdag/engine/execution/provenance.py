"""Identify an input by the code that produced it, where its fingerprint is missing or incomplete."""

import ast
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from nbdag.analysis.io_heuristics import looks_like_glob
from nbdag.engine.state.engine_state import EngineState
from nbdag.engine.state.node_state import NodeResult, ReleasedValue
from nbdag.execute.cell_body import CellBody
from nbdag.execute.job import Job
from nbdag.execute.namespace_diff import UnboundValue
from nbdag.observe.context import CodeUnit, iter_snapshot_code_units
from nbdag.observe.files.access_log import expand_glob
from nbdag.observe.files.signatures import compute_file_digest, get_stat_signature
from nbdag.serialization.digest_cache import compute_repr_digest
from nbdag.serialization.snapshot import Snapshot
from nbdag.serialization.snapshot_cache import take_snapshot

if TYPE_CHECKING:
    from nbdag.observe.related_statements import RelatedStatements

MAX_CONFIGURATION_FILE_BYTES = 1 << 20


def compute_provenance_digests(state: EngineState, job: Job, writers: Mapping[str, str]) -> dict[str, str]:
    """Return a digest of the code that produced each input of `job` whose fingerprint cannot identify it.

    That applies to an input with no fingerprint, and to an input that holds a connection whose session state
    cannot be inspected. `writers` maps each input's name to the key of the node that wrote the input.
    """
    return {
        name: _ProvenanceTracer(state, job).trace_variable(name, job.node.key, snapshot)
        for name, snapshot in job.inputs.items()
        if name in writers and _needs_provenance(snapshot)
    }


def _needs_provenance(snapshot: Snapshot) -> bool:
    if not snapshot.digest:
        return not snapshot.is_sampled
    return bool(snapshot.connections) and any(state.has_opaque_state for _, state in snapshot.connections)


class _ProvenanceTracer:
    def __init__(self, state: EngineState, job: Job) -> None:
        self._state = state
        self._job = job
        self._visited_writes: set[tuple[str, str]] = set()  # Each pair is a node's key and a traced name.

    def trace_variable(self, name: str, reader_key: str, snapshot: Snapshot) -> str:
        """Return a digest of the code and inputs of the nodes that bound or mutated `name`.

        If the value holds a connection, the plain cells that read `name` are included, because any of them
        may have changed the connection's state.
        """
        graph, results = self._state.graph, self._state.node_results
        keys = []
        for writer in graph.iter_writers(name, reader_key):
            if writer in results and name in results[writer].versions:
                keys.append(writer)
                if not results[writer].versions[name].is_mutation:
                    break
        if keys and snapshot.connections:
            indexes = range(graph.index_by_key[keys[-1]], graph.index_by_key[reader_key])
            keys += [
                key
                for key in graph.get_readers(name)
                if graph.index_by_key[key] in indexes and key in results and not graph.nodes[key].is_task
            ]
        keys = graph.sort_keys({key for key in keys if (key, name) not in self._visited_writes})
        self._visited_writes.update((key, name) for key in keys)
        has_address = bool(snapshot.digest)
        parts = [list(self._iter_node_inputs(results[key], name, has_address)) for key in keys]
        if not has_address and self._job.has_cache_opt_in:
            parts += (list(self._iter_local_sources(results[key], name)) for key in keys)
            parts.append([self._get_partial_digest(name, reader_key)])
        return compute_repr_digest(parts)

    def _get_partial_digest(self, name: str, reader_key: str) -> str | None:
        """Return a digest of the attributes and items of the variable `name` that have a fingerprint.

        The digest is computed again only after a node with no stored result has read `name`. A restore does
        not repeat a task's mutations of the value, such as a request count, so they must not alter the key.
        """
        from nbdag.serialization.partial_fingerprints import compute_partial_digest

        if not (version := self._state.find_visible_version(name, reader_key)[1]):
            return None
        results = map(self._state.node_results.get, self._state.graph.get_readers(name))
        serials = sorted(result.serial for result in results if result and not result.entry)
        if not version.partial_digest or version.partial_digest[0] != serials:
            version.partial_digest = serials, compute_partial_digest(version.value, self._job.user_namespace)
        return version.partial_digest[1]

    def _iter_local_sources(self, result: NodeResult, traced_name: str) -> Iterator[object]:
        """Yield the digests of the variables that the cell of `result` binds and computes `traced_name` from.

        In `import shop; client = shop.connect()`, the module `shop` is such a variable, but is not an input.
        """
        body = self._state.bodies[result.node.key]
        if not (isinstance(body, CellBody) and body.tree):
            return
        names = [traced_name]
        for target_name in names:  # The loop appends the sources that have no fingerprint to `names`.
            for name in _list_source_names(body.tree, target_name):
                version = result.versions.get(name)
                if not version or version.value is UnboundValue or name in names:
                    continue
                if version.value is ReleasedValue:
                    yield name, version.digest
                    continue
                snapshot = take_snapshot(version.value, self._job.user_namespace)
                yield name, snapshot.digest
                yield from _iter_named_settings(iter_snapshot_code_units([snapshot]))
                if not snapshot.digest:
                    names.append(name)

    def _find_related_statements(self, result: NodeResult, name: str) -> RelatedStatements | None:
        """Return the statements that set up `name`, if the node of `result` is a cell that binds `name`."""
        body, version = self._state.bodies[result.node.key], result.versions.get(name)
        if not (version and not version.is_mutation and isinstance(body, CellBody) and body.tree):
            return None
        from nbdag.observe.related_statements import find_related_statements  # deferred for start-up time

        is_current = body.digest == result.code_digest
        return find_related_statements(body.tree, self._job.namespace, [name]) if is_current else None

    def _iter_node_inputs(self, result: NodeResult, traced_name: str, has_address: bool) -> Iterator[object]:
        """Yield the code digest and the input digests of `result`, which wrote or read `traced_name`.

        `has_address` is true if the traced value has a fingerprint, which then covers the address of any
        connection in the value. Otherwise the address may have come from an environment variable or a file.
        The value of each environment variable and the digest of each small file that a string literal in the
        node's code names are then yielded too.
        """
        key = result.node.key
        related = self._find_related_statements(result, traced_name) if has_address else None
        yield related.code_digest if related else result.code_digest
        snapshots = []
        names = sorted(name for name in result.input_versions if not related or name in related.names)
        for name in names:  # The loop appends the globals of input functions to `names`.
            version = self._state.find_visible_version(name, key)[1]
            if not version or version.value is UnboundValue:
                continue
            if version.value is ReleasedValue:
                yield name, version.digest
                continue
            snapshot = take_snapshot(version.value, self._job.user_namespace)
            snapshots.append(snapshot)
            names += [other for other in snapshot.global_names if other not in names]
            yield name, snapshot.digest
            if _needs_provenance(snapshot):
                yield self.trace_variable(name, key, snapshot)
        if not has_address:
            code_units = self._state.bodies[key].get_code_units(self._job.namespace)
            yield from _iter_named_settings([*code_units, *iter_snapshot_code_units(snapshots)])


def _list_source_names(tree: ast.Module, target_name: str) -> list[str]:
    """Return the variables in the expressions that `tree` assigns to `target_name` or to its members."""
    source_names: set[str] = set()
    for node in ast.walk(tree):
        match node:
            case ast.Assign(targets, value):
                pass
            case ast.AnnAssign(target, value=ast.expr() as value) | ast.NamedExpr(target, value):
                targets = [target]
            case _:
                continue
        if any(target_name in _collect_variable_names(target) for target in targets):
            source_names |= _collect_variable_names(value)
    return sorted(source_names)


def _collect_variable_names(expression: ast.expr) -> set[str]:
    return {node.id for node in ast.walk(expression) if isinstance(node, ast.Name)}


def _iter_named_settings(code_units: Iterable[CodeUnit]) -> Iterator[str | None]:
    for unit in code_units:
        yield from map(_read_environment_variable_or_file, unit.facts.string_literals)


def _read_environment_variable_or_file(name: str) -> str | None:
    """Return the value of the variable `name`, or a digest of the small file or the glob matches `name`."""
    if name.isidentifier() and name in os.environ:
        return os.environ[name]
    if looks_like_glob(name):  # A lazy value, such as a DuckDB relation, reads the files that match later.
        return compute_repr_digest([os.path.relpath(path) for path in expand_glob(os.path.abspath(name))])
    signature = get_stat_signature(name)
    is_small_file = isinstance(signature, tuple) and signature[0] < MAX_CONFIGURATION_FILE_BYTES
    return compute_file_digest(name, signature) if is_small_file else None
