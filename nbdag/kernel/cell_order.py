"""Keeps the graph's nodes, and their order, equal to the cells on the user's screen.

There are two kinds of evidence, and the newer evidence wins.

An execute request gives the text of one cell. When one command, such as Run All, sends several requests,
their order gives the order of those cells.

A listing is the list of all code cells, from the page (the notebook in the browser) or from the saved file. A
listing gives the order of all cells, and the text of the cells that were not executed or were edited after
their execution.

Where neither kind gives the order, a cell reads each variable from the cell that wrote the variable most
recently, as in plain Jupyter.
"""

import time
from collections.abc import Collection, Mapping, Sequence
from copy import replace
from functools import cache
from itertools import islice

from nbdag.analysis.cell_parser import Cell
from nbdag.core.errors import NbdagError
from nbdag.core.node import Node
from nbdag.engine.engine import Engine
from nbdag.kernel import order_heuristics
from nbdag.kernel.cell_matching import is_probable_edit, match_listed_cells
from nbdag.kernel.cell_registry import CellRegistry, DuplicateTaskError, TrackedCell
from nbdag.kernel.cell_requests import CellRequest, Succession, is_extension_loading_cell, is_vscode_cell_id
from nbdag.kernel.node_builder import CellCompiler, CompiledCell, NodeBuilder

# An anonymous cell is a plain cell that has no cell id and is in no listing, such as console input. When the
# graph grows too large, `_prune_anonymous_cells` removes old anonymous cells, but keeps the latest this many.
MAX_ANONYMOUS_CELLS = 500


class CellOrder:
    def __init__(self, engine: Engine, compile_cell: CellCompiler) -> None:
        self._engine = engine
        self._graph = engine.graph
        self._node_builder = NodeBuilder(engine, compile_cell)
        self._registry = CellRegistry()
        # These indexes follow notebook order, whereas `Graph.index_by_key` follows execution order.
        self._index_by_key: dict[str, int] = {}
        # This maps each variable name to the key of the node that wrote it most recently.
        self._latest_writers: dict[str, str] = {}
        self._prune_at_node_count = MAX_ANONYMOUS_CELLS * 2
        # The following fields describe the latest listing. `is_live` is True if that listing came from the
        # page, which also reports every later change.
        self.is_live = False
        self._page_reported_at = 0.0
        self.listed_keys: list[str | None] = []  # A blank or invalid cell has the key None.
        self._listed_indexes: dict[str, int] = {}  # The keys are cell ids.
        self._duplicate_cells: set[Cell] = set()  # cells on the page whose task name another cell has
        # This is True if execute requests identify cells by the same ids as the listing.
        self._has_shared_ids = False
        self._deletion_times: dict[str, float] = {}  # The keys are cell ids.
        # These fields describe the current sequence, which is a series of execute requests that has no pause
        # and no repeated cell.
        self._sequence: set[TrackedCell] = set()
        self._previous_cell: TrackedCell | None = None
        # These are the keys of the latest executed nodes that are known to be consecutive cells, in order,
        # because one command such as Run All executed them one after another.
        self._adjacent_keys: list[str] = []
        # This is True while the sequence may be a Run All: the sequence has executed the cell that loads
        # nbdag (or the first cell in VS Code), and no later request has contradicted a top-to-bottom run.
        self._starts_at_top = False
        # The sequence has moved an executed cell above each of these nodes.
        self._skipped_keys: set[str] = set()
        # These are the ids of cells whose deletion the user has undone. JupyterLab's requests still list such
        # a cell in `deleted_ids`, so the undo is recognised when the cell is executed.
        self._restored_ids: set[str] = set()

    @property
    def cells(self) -> Mapping[str, TrackedCell]:
        """The tracked cells, by node key. Callers only read them."""
        self._forget_removed_nodes()
        return self._registry.cells_by_key

    def is_on_page(self, cell_id: str | None) -> bool:
        return self.is_live and cell_id in self._listed_indexes

    def is_deleted(self, cell_id: str | None) -> bool:
        """Return whether the cell `cell_id`, which is in the file but has no node, is known to be deleted.

        That is assumed if the latest listing came from the page, or if a request listed the id in
        `deleted_ids`.
        """
        return self.is_live or cell_id in self._deletion_times

    def record_writes(self, key: str) -> None:
        """Record that node `key` has just run or been restored."""
        for name in self._graph.get_writes(key):
            self._latest_writers[name] = key

    def remove_unlisted_cells(self, kept_key: str | None) -> None:
        """Remove the nodes of the cells that were executed but are in no listing, except `kept_key`."""
        self._remove_nodes({key for key, cell in self.cells.items() if not cell.is_listed} - {kept_key})

    # Listings

    def sync_cells(self, cells: Sequence[Cell], live: bool, strict: bool, saved_at: float = 0) -> None:
        """Make the graph match `cells`, which come from the page if `live`, or else from the saved file.

        `saved_at` is the modification time of that file. An exception leaves the graph unchanged. An invalid
        cell raises `NbdagError` if `strict` is true, and otherwise keeps its previous node.
        """
        if 0 < saved_at < self._page_reported_at:
            return
        previous_cells = self.cells
        listed_at = time.time() if live else saved_at
        compile_new_source = cache(lambda source: self._node_builder.compile_source(source, None))
        self._has_shared_ids |= live or any(
            (tracked := self._registry.find_by_id(cell.id)) and tracked.client_id == cell.id for cell in cells
        )

        def is_edit_of(cell: Cell, tracked: TrackedCell) -> bool:
            if cell.id and tracked.client_id and self._has_shared_ids:
                return False
            try:
                return is_probable_edit(compile_new_source(cell.source)[0], self._graph.nodes[tracked.key])
            except NbdagError:
                return False

        ordered_cells = [previous_cells[key] for key in self._graph.notebook_order if key in previous_cells]
        matches = match_listed_cells(cells, self._registry, ordered_cells, is_edit_of)
        sources = [
            self._select_source(cell, match, live, listed_at)
            for cell, match in zip(cells, matches, strict=True)
        ]
        compiled_cells, duplicate_indexes = self._node_builder.compile_listing(sources, matches, strict)
        new_cells: dict[str, TrackedCell] = {}
        kept_keys: dict[str, str] = {}
        listed_keys: list[str | None] = [None] * len(cells)
        for index, (source, (node, _)) in compiled_cells.items():
            cell, match = cells[index], matches[index]
            listed_keys[index] = node.key
            new_cells[node.key] = tracked = TrackedCell(node.key, source, None, cell.id, cell.source)
            if match:
                kept_keys[match.key] = node.key
                tracked.executed_at = match.executed_at
                if match.client_id == cell.id or not (cell.id and self._has_shared_ids):
                    tracked.client_id = match.client_id
        order = list(new_cells)
        matched_cells = set(matches)
        for tracked in ordered_cells:
            is_deleted = tracked.is_listed or (tracked.client_id and tracked.executed_at <= listed_at)
            if not (is_deleted or tracked in matched_cells or tracked.key in new_cells):
                new_cells[tracked.key] = tracked
                kept_keys[tracked.key] = tracked.key
        order = order_heuristics.merge_unlisted_keys(order, self._graph.notebook_order, kept_keys)
        adjacent_keys = [kept_keys[key] for key in self._adjacent_keys if key in kept_keys]
        if saved_at and any(cell.executed_at > saved_at for cell in islice(self._sequence, 1)):
            order = order_heuristics.make_keys_adjacent(order, adjacent_keys)
        self._set_nodes(order, {compiled[0].key: compiled for _, compiled in compiled_cells.values()})
        self._adjacent_keys = adjacent_keys
        successors = {previous_cells[key]: new_cells[new_key] for key, new_key in kept_keys.items()}
        self._sequence = {successors[cell] for cell in self._sequence if cell in successors}
        self._previous_cell = self._previous_cell and successors.get(self._previous_cell)
        self._registry = CellRegistry(new_cells.values())
        self.listed_keys = listed_keys
        self._listed_indexes = {cell.id: index for index, cell in enumerate(cells) if cell.id}
        self._duplicate_cells = {cells[index] for index in duplicate_indexes if live}
        self.is_live = live
        self._page_reported_at = listed_at if live else 0

    def _select_source(self, cell: Cell, match: TrackedCell | None, live: bool, listed_at: float) -> str:
        """Return the source that the listing gives for `cell`, or its executed source if that is newer.

        Return "" if `cell` was deleted after `listed_at`, the time of the listing.
        """
        if self._deletion_times.get(cell.id or "", 0) > listed_at:
            return ""
        if live or not match or not match.executed_at:
            return cell.source
        is_edited = cell.source != match.listed_source if match.is_listed else listed_at > match.executed_at
        return cell.source if is_edited else match.source

    # Execute requests

    def register_request(self, request: CellRequest) -> str:
        """Add or update the node of the cell that `request` executes, and return the node key."""
        self._forget_removed_nodes()
        cell = self._find_cell_by_id(request)
        if request.succession is Succession.SEPARATE or cell in self._sequence:
            self._start_sequence()
        self._discard_deleted_cells(request)
        compiled_cell = self._node_builder.compile_source(request.source, cell)
        node = compiled_cell[0]
        owner = self._registry.cells_by_key.get(node.key)
        if node.is_task and owner and owner is not cell and self._is_duplicate_task(request, node, owner):
            raise DuplicateTaskError(node.key)
        if not cell and (cell := owner or self._find_cell_by_content(request, node)):
            if cell in self._sequence:
                self._start_sequence()
            if cell.source == request.source:
                compiled_cell = self._node_builder.get_compiled_cell(cell.key)
            elif not (node.is_task or cell.is_task):
                compiled_cell = replace(node, key=cell.key), compiled_cell[1]
        key = compiled_cell[0].key
        self._insert_or_replace_node(compiled_cell, cell, request)
        # Another cell, `owner`, has this task name. That cell must have been renamed or deleted after the
        # latest listing.
        if owner and owner is not cell:
            self._registry.remove_cell(owner)
        cell = self._update_cell(cell, key, request)
        if not self.is_on_page(request.cell_id) or len(self.listed_keys) < len(self._index_by_key):
            self._reorder_for_latest_writes(key)
        if cell.is_anonymous and not request.is_batch:
            self._prune_anonymous_cells(key)
        loading_cell = self._registry.loading_cell
        self._starts_at_top |= cell is loading_cell or (
            not loading_cell and is_vscode_cell_id(request.cell_id) and self._index_by_key[key] == 0
        )
        self._sequence.add(cell)
        self._previous_cell = cell
        return key

    def _start_sequence(self) -> None:
        self._sequence, self._skipped_keys, self._restored_ids = set(), set(), set()
        self._starts_at_top = False

    def _discard_deleted_cells(self, request: CellRequest) -> None:
        """Remove the cells in `request.deleted_ids`, except those that were executed after their deletion."""
        self._deletion_times.pop(request.cell_id or "", None)
        self._restored_ids.intersection_update(request.deleted_ids)
        if not request.deleted_ids or self.is_on_page(request.cell_id):
            return
        if request.cell_id and request.cell_id in request.deleted_ids:
            self._restored_ids.add(request.cell_id)
        deleted_ids = set(request.deleted_ids) - self._restored_ids
        self._deletion_times |= dict.fromkeys(deleted_ids, time.time())
        self._remove_nodes({cell.key for cell in map(self._registry.find_by_id, deleted_ids) if cell})

    def _find_cell_by_id(self, request: CellRequest) -> TrackedCell | None:
        cell = self._registry.find_by_id(request.cell_id)
        if cell and cell.source != request.source and is_vscode_cell_id(request.cell_id):
            # VS Code numbers the cells anew when it reopens a notebook, so an id may now be another cell's.
            same_source_cells = self._registry.find_by_source(request.source)
            if any(other not in self._sequence for other in same_source_cells) or cell in self._sequence:
                self._registry.remove_cell(cell)
                cell.client_id = None
                self._registry.add_cell(cell)
                return None
        return cell

    def _find_cell_by_content(self, request: CellRequest, node: Node) -> TrackedCell | None:
        """Return the tracked cell that `request` probably executes, when its cell id is unknown or absent."""
        registry = self._registry
        if (
            registry.loading_cell
            and is_extension_loading_cell(request.source)
            and not self.is_on_page(request.cell_id)
        ):
            return registry.loading_cell
        if self._has_shared_ids and request.cell_id and not is_vscode_cell_id(request.cell_id):
            return None
        previous_index = self._index_by_key[self._previous_cell.key] if self._previous_cell else -1

        def is_candidate(cell: TrackedCell) -> bool:
            if cell in self._sequence:
                return False
            if cell.client_id:  # in VS Code, a cell that is cut and pasted gets a new id
                return is_vscode_cell_id(request.cell_id) and cell.source == request.source
            return cell.is_listed or (self._starts_at_top and self._index_by_key[cell.key] > previous_index)

        def get_distance(cell: TrackedCell) -> int:
            return (self._index_by_key[cell.key] - previous_index - 1) % len(self._index_by_key)

        order = self._graph.notebook_order
        next_cell = (
            registry.cells_by_key.get(order[previous_index + 1]) if previous_index + 1 < len(order) else None
        )
        if request.is_batch and not next_cell:
            return None
        if next_cell and next_cell.source == request.source and is_candidate(next_cell):
            return next_cell
        candidates = list(filter(is_candidate, registry.find_by_source(request.source)))
        if not candidates and self.listed_keys and not self._has_shared_ids:
            writers = (writer for name in node.def_use.writes for writer in self._graph.iter_writers(name))
            candidates = [
                cell
                for cell in {next_cell, *map(registry.cells_by_key.get, writers)}
                if cell
                and cell.is_listed
                and (cell is next_cell or not cell.is_task)
                and is_candidate(cell)
                and is_probable_edit(node, self._graph.nodes[cell.key])
            ]
        return min(candidates, key=get_distance, default=None)

    def _is_duplicate_task(self, request: CellRequest, node: Node, owner: TrackedCell) -> bool:
        """Return whether `owner`, which has the name of task `node`, is known to be another cell."""
        if Cell(request.source, request.cell_id) in self._duplicate_cells:
            return True
        if owner not in self._sequence:
            return False
        if not request.is_batch:
            return bool(request.cell_id and owner.client_id)
        # A batch client sends no cell ids, so a repeated task name may be the same cell executed again. The
        # cell counts as a duplicate only if it writes other variables than `owner`, or reads one that `owner`
        # wrote.
        writes = self._graph.nodes[owner.key].def_use.writes
        return writes != node.def_use.writes or not set(self._graph.get_writes(owner.key)).isdisjoint(
            node.def_use.reads
        )

    def _update_cell(self, cell: TrackedCell | None, key: str, request: CellRequest) -> TrackedCell:
        cell_id = request.cell_id
        cell = cell or TrackedCell("", "")
        if (cell.key, cell.source, cell.client_id) != (key, request.source, cell_id or cell.client_id):
            if cell.key:
                self._registry.remove_cell(cell)
            cell.key, cell.source, cell.client_id = key, request.source, cell_id or cell.client_id
            if cell_id and cell_id in self._listed_indexes:
                self._has_shared_ids = True
                cell.listed_id, cell.listed_source = cell_id, cell.listed_source or ""
                self.listed_keys[self._listed_indexes[cell_id]] = key
            elif cell_id and self._has_shared_ids and not is_vscode_cell_id(cell_id):
                # The request's id is not in the listing, so the request comes from a copy of the listed cell,
                # with the same task name. `cell` now stands for that copy, which is not listed.
                cell.listed_id = cell.listed_source = None
            self._registry.add_cell(cell)
        cell.executed_at = time.time()
        return cell

    # The order

    def _insert_or_replace_node(
        self, compiled_cell: CompiledCell, cell: TrackedCell | None, request: CellRequest
    ) -> None:
        """Put `compiled_cell` into the graph, replacing the node of `cell`."""
        node = compiled_cell[0]
        order = self._graph.notebook_order
        current_index = self._index_by_key[cell.key] if cell else len(order)
        index = self._find_target_index(node, cell, request)
        has_same_key = cell.key == node.key if cell else True
        if index == current_index and has_same_key:
            if self._graph.nodes.get(node.key) is not node:
                self._engine.put_node(*compiled_cell)
                self._index_by_key[node.key] = index
            return
        # If the graph has the order A, B, C and Run All executes A and then C, the user must have moved B
        # down or deleted B. C then moves above B, and `skipped_keys` is [B]. A node that is skipped a second
        # time in one sequence is in `retired_keys`, unless it is the first writer of a variable that another
        # node reads. A retired node is moved to the end, or removed if it is anonymous, so that the remaining
        # cells of the sequence need not each be moved above that node.
        skipped_keys = order[index:current_index] if cell else []
        retired_keys = [
            key
            for key in skipped_keys
            if key in self._skipped_keys
            and key != node.key
            and not order_heuristics.is_first_writer_of_read_name(self._graph, key)
        ]
        self._skipped_keys.update(skipped_keys)
        omitted_keys = {node.key, cell and cell.key, *retired_keys}
        cells = self._registry.cells_by_key
        self._set_nodes(
            [
                *(key for key in order[:index] if key not in omitted_keys),
                node.key,
                *(key for key in order[index:] if key not in omitted_keys),
                *(key for key in retired_keys if not cells[key].is_anonymous),
            ],
            {node.key: compiled_cell},
        )
        for key in retired_keys:
            if cells[key].is_anonymous:
                self._registry.remove_cell(cells[key])

    def _find_target_index(self, node: Node, cell: TrackedCell | None, request: CellRequest) -> int:
        """Return the index in the current order at which `node` belongs."""
        previous_cell = self._previous_cell
        next_index = self._index_by_key[previous_cell.key] + 1 if previous_cell else 0
        continues_sequence = previous_cell in self._sequence
        if continues_sequence and (
            request.succession is Succession.QUEUED
            or request.cell_id in self._restored_ids
            or self._is_run_all(node, cell, request, next_index)
        ):
            self._adjacent_keys.append(node.key)
            return next_index
        self._adjacent_keys = [node.key]
        if cell:
            return self._index_by_key[cell.key]
        if request.cell_id in self._listed_indexes:  # the cell was blank or deleted when it was listed
            keys_above = reversed(self.listed_keys[: self._listed_indexes[request.cell_id]])
            return next((self._index_by_key[key] + 1 for key in keys_above if key in self._index_by_key), 0)
        if (
            previous_cell
            and (self.listed_keys or (continues_sequence and request.cell_id))
            and not order_heuristics.is_bound_only_below(self._graph, node.def_use.reads, previous_cell.key)
        ):
            return next_index
        return len(self._index_by_key)

    def _is_run_all(
        self, node: Node, cell: TrackedCell | None, request: CellRequest, next_index: int
    ) -> bool:
        """Return whether the sequence is a Run All by a client that sends one request at a time."""
        if not self._starts_at_top or (request.cell_id and not is_vscode_cell_id(request.cell_id)):
            return False
        graph = self._graph
        assert self._previous_cell
        if not cell:
            self._starts_at_top = not order_heuristics.is_bound_only_below(
                graph, node.def_use.reads, self._previous_cell.key
            )
        elif skipped_keys := set(graph.notebook_order[next_index : self._index_by_key[cell.key]]):
            reads = graph.get_reads(cell.key) if graph.nodes[cell.key] is node else node.def_use.reads
            self._starts_at_top = not (
                order_heuristics.requires_skipped_nodes(graph, cell.key, reads, skipped_keys)
                or (len(self._sequence) == 1 and self._skips_setup_to_last_task(cell.key, skipped_keys))
            )
        return self._starts_at_top

    def _skips_setup_to_last_task(self, key: str, skipped_keys: Collection[str]) -> bool:
        """Return whether `key` is the last task, and one of `skipped_keys` is a setup cell that has not run.

        A setup cell is one that may change the state of a module or of the shell.
        """
        return self._graph.task_names[-1:] == [key] and any(
            not self._engine.has_result(skipped_key) and self._engine.is_setup_cell(skipped_key)
            for skipped_key in skipped_keys
        )

    def _reorder_for_latest_writes(self, key: str) -> None:
        for name in self._graph.get_reads(key):
            if (writer := self._latest_writers.get(name)) in self._registry.cells_by_key and (
                order := order_heuristics.reorder_for_latest_write(
                    self._graph, key, name, writer, self._is_listed
                )
            ):
                self._set_nodes(order, {})

    def _is_listed(self, key: str) -> bool:
        return key not in self._registry.cells_by_key or self._registry.cells_by_key[key].is_listed

    def _prune_anonymous_cells(self, key: str) -> None:
        """Remove the anonymous cells that are probably earlier versions of node `key`.

        If the graph has grown too large, also remove the oldest anonymous cells that have no children.
        """
        graph, cells = self._graph, self._registry.cells_by_key
        nearest_writers = {next(graph.iter_writers(name, key), "") for name in graph.get_writes(key)}
        keys = {
            writer
            for writer in nearest_writers - graph.get_parents(key).keys()
            if writer in self._engine.outdated_keys and writer in cells and cells[writer].is_anonymous
        }
        if len(graph.nodes) > self._prune_at_node_count:
            anonymous_keys = [
                other for other in graph.notebook_order if other in cells and cells[other].is_anonymous
            ]
            old_keys = islice(anonymous_keys, max(len(anonymous_keys) - MAX_ANONYMOUS_CELLS, 0))
            keys |= {old_key for old_key in old_keys if not graph.get_children(old_key)} - {key}
            self._prune_at_node_count = max(len(graph.nodes) - len(keys), MAX_ANONYMOUS_CELLS) * 2
        self._remove_nodes(keys)

    # The graph

    def _remove_nodes(self, keys: Collection[str | None]) -> None:
        if keys:
            self._set_nodes([key for key in self._graph.notebook_order if key not in keys], {})
            self._unregister_cells_without_node()

    def _set_nodes(self, keys: list[str], changed_cells: Mapping[str, CompiledCell]) -> None:
        nodes = self._graph.nodes
        if keys != self._graph.notebook_order or any(
            nodes[key] is not node for key, (node, _) in changed_cells.items()
        ):
            self._engine.set_nodes(
                [changed_cells.get(key) or self._node_builder.get_compiled_cell(key) for key in keys]
            )
        self._index_by_key = {key: index for index, key in enumerate(keys)}

    def _forget_removed_nodes(self) -> None:
        """Apply a graph change that did not come from a cell, such as `%dag remove`."""
        if len(self._index_by_key) != len(self._graph.nodes):
            self._set_nodes(self._graph.notebook_order, {})
            self._unregister_cells_without_node()

    def _unregister_cells_without_node(self) -> None:
        for cell in [cell for cell in self._registry if cell.key not in self._graph.nodes]:
            self._registry.remove_cell(cell)
            if cell is self._previous_cell:
                self._previous_cell = None
