"""Builds the nodes of cells, and reuses the node of a cell whose source is unchanged."""

from collections.abc import Callable, Container, Sequence
from itertools import count

from nbdag.core.errors import NbdagError
from nbdag.core.node import Node
from nbdag.engine.engine import Engine
from nbdag.execute.body import NodeBody
from nbdag.kernel.cell_registry import DuplicateTaskError, TrackedCell

type CompiledCell = tuple[Node, NodeBody]
# The arguments are the source of a cell, the key to assign if the cell is plain, and the names that the
# preceding cells bind.
type CellCompiler = Callable[[str, str, Container[str]], CompiledCell]


class NodeBuilder:
    def __init__(self, engine: Engine, compile_cell: CellCompiler) -> None:
        self._engine = engine
        self._compiler = compile_cell
        self._plain_key_counter = count(1)

    def get_compiled_cell(self, key: str) -> CompiledCell:
        return self._engine.graph.nodes[key], self._engine.get_body(key)

    def compile_source(
        self, source: str, cell: TrackedCell | None, bound_names: Container[str] = ()
    ) -> CompiledCell:
        """Compile `source` for `cell`. An edited plain cell keeps its key; the key of a task is its name."""
        if cell and cell.source == source:
            return self.get_compiled_cell(cell.key)
        plain_key = cell.key if cell and not cell.is_task else f"#{next(self._plain_key_counter)}"
        return self._compiler(source, plain_key, bound_names)

    def compile_listing(
        self, sources: Sequence[str], matches: Sequence[TrackedCell | None], strict: bool
    ) -> tuple[dict[int, tuple[str, CompiledCell]], list[int]]:
        """Return the source and node of each valid cell by index, and the indexes of duplicate tasks.

        `matches` holds the tracked cell, or None, for each of `sources`. If two cells declare the same task
        name, the cell that is already that task in the graph keeps the name, and the other cell is the
        duplicate.
        """
        compiled_cells: dict[int, tuple[str, CompiledCell]] = {}
        errors: dict[int, NbdagError] = {}
        owner_indexes: dict[str, int] = {}
        bound_names: set[str] = set()
        for index, (source, match) in enumerate(zip(sources, matches, strict=True)):
            if not source.strip():
                continue
            try:
                compiled_cell = self.compile_source(source, match, bound_names)
            except NbdagError as error:
                errors[index] = error
                continue
            compiled_cells[index] = source, compiled_cell
            bound_names.update(compiled_cell[0].def_use.writes)
            key = compiled_cell[0].key
            if (owner_index := owner_indexes.setdefault(key, index)) != index:
                if match and match.key == key:
                    owner_indexes[key], index = index, owner_index
                errors[index] = DuplicateTaskError(key)
                del compiled_cells[index]
        for index in sorted(errors):
            if strict:
                raise NbdagError(f"code cell {index + 1}: {errors[index]}")
            if (match := matches[index]) and match.key not in owner_indexes:
                compiled_cells[index] = match.source, self.get_compiled_cell(match.key)
        duplicate_indexes = [index for index in errors if isinstance(errors[index], DuplicateTaskError)]
        return dict(sorted(compiled_cells.items())), duplicate_indexes
