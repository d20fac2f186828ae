"""The dependency graph: ordered nodes, in which each read resolves to the nearest preceding writer.

Edges are not stored. They follow from the order and from two indexes, of each name's readers and writers, so
the cost of appending or replacing a node does not depend on the number of nodes.
"""

import builtins
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice

from msgspec import Struct

from nbdag.core.def_use import DefUse
from nbdag.core.errors import CycleError, NbdagError, format_suggestion
from nbdag.core.indirect_access import infer_mutated_names, resolve_transitive_reads
from nbdag.core.limits import MAX_NODES
from nbdag.core.node import Node

# For one node, the key of each of its parents (or children) maps to the variables that the parent writes and
# the child reads.
Edges = dict[str, list[str]]


class ReadWriteSet(Struct):
    """The names that a node reads and writes: inferred from its source at first, observed once it has run."""

    reads: tuple[str, ...]
    writes: tuple[str, ...]
    # These writes may not happen, so a preceding writer's value may remain.
    conditional_writes: frozenset[str] = frozenset()
    has_star_import: bool = False  # The node may write any name.


class Graph:
    __slots__ = (
        "_declared_dependents",
        "_read_write_sets",
        "_readers_by_name",
        "_star_import_keys",
        "_writers_by_name",
        "execution_order",
        "index_by_key",
        "nodes",
        "notebook_order",
    )

    def __init__(self, nodes: Iterable[Node] = ()) -> None:
        self.nodes: dict[str, Node] = {}
        # This is `notebook_order`, except that each task is moved after its `deps=`.
        self.execution_order: list[str] = []
        self.index_by_key: dict[str, int] = {}
        self.notebook_order: list[str] = []
        self._read_write_sets: dict[str, ReadWriteSet] = {}
        self._writers_by_name: dict[str, list[str]] = defaultdict(list)  # Each list is in execution order.
        self._readers_by_name: dict[str, list[str]] = defaultdict(list)  # Each list is in execution order.
        self._declared_dependents: dict[str, set[str]] = defaultdict(set)
        self._star_import_keys: set[str] = set()
        self.set_nodes(list(nodes))

    @property
    def task_names(self) -> list[str]:
        return [key for key in self.execution_order if self.nodes[key].is_task]

    def get_task(self, name: str) -> Node:
        if name not in self.nodes or not self.nodes[name].is_task:
            raise NbdagError(f"there is no task {name!r}.{format_suggestion(name, self.task_names)}")
        return self.nodes[name]

    def get_read_write_set(self, key: str) -> ReadWriteSet:
        return self._read_write_sets[key]

    def get_reads(self, key: str) -> tuple[str, ...]:
        return self._read_write_sets[key].reads

    def get_writes(self, key: str) -> tuple[str, ...]:
        return self._read_write_sets[key].writes

    def iter_writers(self, name: str, preceding_key: str | None = None) -> Iterator[str]:
        """Yield the writers of `name`, last first. With `preceding_key`, only those before that node."""
        keys = self._writers_by_name.get(name, ())
        if not keys or preceding_key is None:
            return reversed(keys)
        if keys[-1] == preceding_key:
            return islice(reversed(keys), 1, None)
        if self.index_by_key[keys[-1]] < self.index_by_key[preceding_key]:
            return reversed(keys)
        end = bisect_left(keys, self.index_by_key[preceding_key], key=self.index_by_key.__getitem__)
        return map(keys.__getitem__, range(end - 1, -1, -1))

    def find_reaching_writers(self, name: str, key: str) -> list[str]:
        """Return the writers whose value of `name` may reach the node `key`, nearest first."""
        writers = []
        for writer in self.iter_writers(name, key):
            writers.append(writer)
            if name not in self._read_write_sets[writer].conditional_writes:
                return writers
        index = self.index_by_key[key]
        return writers + [writer for writer in self._star_import_keys if self.index_by_key[writer] < index]

    def get_parents(self, key: str) -> Edges:
        edges: Edges = {
            dependency: [] for dependency in self.nodes[key].options.deps if dependency in self.nodes
        }
        for name in self._read_write_sets[key].reads:
            for writer in self.find_reaching_writers(name, key):
                edges.setdefault(writer, []).append(name)
        return edges

    def get_children(self, key: str) -> Edges:
        edges: Edges = {child: [] for child in self._declared_dependents.get(key, ())}
        for name in self._read_write_sets[key].writes:
            for reader in self.list_reached_readers(name, key):
                edges.setdefault(reader, []).append(name)
        return edges

    def list_reached_readers(self, name: str, key: str) -> list[str]:
        """Return the readers of `name` between the node `key` and the next node that always writes it."""
        get_index = self.index_by_key.__getitem__
        readers, writers = self._readers_by_name.get(name, []), self._writers_by_name.get(name, [])
        start = bisect_right(readers, get_index(key), key=get_index)
        for position in range(bisect_right(writers, get_index(key), key=get_index), len(writers)):
            if name not in self._read_write_sets[writers[position]].conditional_writes:
                return readers[start : bisect_right(readers, get_index(writers[position]), key=get_index)]
        return readers[start:]

    def get_declared_dependents(self, key: str) -> set[str]:
        """Return the tasks that list `key` in `deps=`."""
        return self._declared_dependents.get(key, set())

    def get_readers(self, name: str) -> set[str]:
        return set(self._readers_by_name.get(name, ()))

    def find_task_parents(self, key: str) -> Edges:
        """Return the tasks that `key` depends on directly or through plain cells."""
        edges: Edges = {}
        pending, visited_keys = [key], {key}
        while pending:
            for parent, names in self.get_parents(pending.pop()).items():
                if self.nodes[parent].is_task:
                    edges[parent] = list(dict.fromkeys([*edges.get(parent, ()), *names]))
                elif parent not in visited_keys:
                    visited_keys.add(parent)
                    pending.append(parent)
        return {parent: edges[parent] for parent in self.sort_keys(edges)}

    def find_ancestors(self, keys: Iterable[str]) -> set[str]:
        """Return `keys` and their transitive parents."""
        return _find_reachable(keys, self.get_parents)

    def find_ancestors_excluding(self, key: str, skipped: Collection[str]) -> set[str]:
        """Return `key` and its ancestors, except those that are needed only because of `skipped` parents.

        The parents in `skipped` are ignored. Another parent is ignored too if it is not in `deps=` and if
        every variable that `key` reads from that parent is also written by one of `skipped`.
        """
        declared_parents = self.nodes[key].options.deps
        skipped_writes = {name for parent in skipped for name in self.get_writes(parent)}
        parents = {
            parent
            for parent, names in self.get_parents(key).items()
            if parent in declared_parents or not skipped_writes.issuperset(names)
        }
        return {key} | self.find_ancestors(parents.difference(skipped))

    def find_descendants(self, keys: Iterable[str]) -> set[str]:
        """Return `keys` and their transitive children."""
        return _find_reachable(keys, self.get_children)

    def sort_keys(self, keys: Iterable[str]) -> list[str]:
        return sorted(keys, key=self._get_index)

    def validate_dependencies(self, keys: Iterable[str]) -> None:
        """Raise `NbdagError` if the `deps=` of one of `keys` names no task."""
        for key in keys:
            for dependency in self.nodes[key].options.deps:
                if dependency not in self.nodes:
                    hint = format_suggestion(dependency, (task for task in self.task_names if task != key))
                    raise NbdagError(f"task {key!r} depends on {dependency!r}, which is not a task.{hint}")

    def put_node(self, node: Node) -> None:
        """Replace the node with this key, or append `node`. A `CycleError` leaves the graph unchanged."""
        key = node.key
        previous = self.nodes.get(key)
        index = self.index_by_key.get(key, len(self.execution_order))
        has_forward_dependency = any(
            dependency == key or self.index_by_key.get(dependency, -1) > index
            for dependency in node.options.deps
        )
        may_reorder = (
            self.execution_order != self.notebook_order if previous else key in self._declared_dependents
        )
        if has_forward_dependency or may_reorder:
            nodes = {cell_key: self.nodes[cell_key] for cell_key in self.notebook_order} | {key: node}
            self.set_nodes(list(nodes.values()))
            return
        if previous:
            self._remove_from_indexes(key)
        else:
            _check_node_count(index + 1)
            self.index_by_key[key] = index
            self.execution_order.append(key)
            self.notebook_order.append(key)
        self.nodes[key] = node
        self._add_to_indexes(key, self.infer_read_write_set(node))

    def set_nodes(self, nodes: Sequence[Node]) -> None:
        """Replace all nodes by `nodes`, in notebook order. A `CycleError` leaves the graph unchanged."""
        _check_node_count(len(nodes))
        previous_state = {name: getattr(self, name) for name in self.__slots__}
        unchanged_sets = {
            node.key: self._read_write_sets[node.key] for node in nodes if self.nodes.get(node.key) is node
        }
        self.nodes = {node.key: node for node in nodes}
        self.notebook_order = list(self.nodes)
        self._rebuild_indexes(self.notebook_order, unchanged_sets)
        if any(
            self.index_by_key.get(dependency, -1) >= index
            for index, node in enumerate(nodes)
            for dependency in node.options.deps
        ):
            try:
                self._rebuild_indexes(self._sort_topologically(), unchanged_sets)
            except CycleError:
                for name, value in previous_state.items():
                    setattr(self, name, value)
                raise

    def update_read_write_set(self, key: str, read_write_set: ReadWriteSet) -> bool:
        """Store the observed `read_write_set` of the node `key`, and return whether it changed."""
        if read_write_set == (previous := self._read_write_sets[key]):
            return False
        write_count = len(read_write_set.writes)
        if (
            read_write_set.reads == previous.reads
            and read_write_set.writes == previous.writes[:write_count]
            and read_write_set.has_star_import == previous.has_star_import
        ):
            # The new set only lacks some trailing writes, so only those are removed from the index. This case
            # is common: `infer_read_write_set` appends the task's result variable, which many tasks do not
            # bind.
            for name in previous.writes[write_count:]:
                self._writers_by_name[name].remove(key)
            self._read_write_sets[key] = read_write_set
        else:
            self._remove_from_indexes(key)
            self._add_to_indexes(key, read_write_set)
        return True

    def _get_index(self, key: str) -> int:
        return self.index_by_key[key]

    def _rebuild_indexes(self, order: list[str], unchanged_sets: dict[str, ReadWriteSet]) -> None:
        self.execution_order = list(order)
        self.index_by_key = {key: index for index, key in enumerate(order)}
        self._read_write_sets = {}
        self._star_import_keys = set()
        self._writers_by_name = defaultdict(list)
        self._readers_by_name = defaultdict(list)
        self._declared_dependents = defaultdict(set)
        for key in order:
            self._add_to_indexes(key, unchanged_sets.get(key) or self.infer_read_write_set(self.nodes[key]))

    def infer_read_write_set(self, node: Node) -> ReadWriteSet:
        """Return the reads and writes that the source of `node` suggests."""
        def_use = node.def_use
        options = node.options
        reads: Iterable[str] = def_use.reads
        mutated_names = []
        if not def_use.is_arithmetic or def_use.mutated_names:
            reads = writers = resolve_transitive_reads(def_use, partial(self._find_nearest_def_use, node.key))
            mutated_names = [
                name for name in infer_mutated_names(def_use, writers) if self._may_mutate(name, node)
            ]
        writes = def_use.writes if options.outputs is None else options.outputs
        writes = tuple(dict.fromkeys([*(() if options.map else writes), *mutated_names]))
        conditional_writes = frozenset(writes).difference(
            def_use.definite_writes, def_use.deletes, mutated_names, options.outputs or ()
        )
        # A task's result is bound to a variable with the task's name, unless the body assigns that variable
        # or a builtin has that name.
        result_variable = node.result_variable
        if node.is_task and result_variable not in writes and not hasattr(builtins, result_variable):
            writes += (result_variable,)
            conditional_writes |= {result_variable}
        return ReadWriteSet(tuple(reads), writes, conditional_writes, def_use.has_star_import)

    def _find_nearest_def_use(self, key: str, name: str) -> DefUse | None:
        writer = next(self.iter_writers(name, key), None)
        return self.nodes[writer].def_use if writer else None

    def _may_mutate(self, name: str, node: Node) -> bool:
        """Return whether an apparent mutation of `name` by `node` counts as a write.

        It does not if `name` is a builtin that no preceding node binds. Nor does it if a preceding node
        imported `name`, unless `node` configures it, as `plt.rcParams["x"] = 1` configures `plt`.
        """
        if hasattr(builtins, name) and not self._find_nearest_def_use(node.key, name):
            return False
        is_imported_by_writer = (
            name in self.nodes[writer].def_use.imports for writer in self.iter_writers(name, node.key)
        )
        return name in node.def_use.configured_names or not any(is_imported_by_writer)

    def _add_to_indexes(self, key: str, read_write_set: ReadWriteSet) -> None:
        self._read_write_sets[key] = read_write_set
        get_index = self.index_by_key.__getitem__
        for name in set(read_write_set.reads):
            insort(self._readers_by_name[name], key, key=get_index)
        for name in read_write_set.writes:
            insort(self._writers_by_name[name], key, key=get_index)
        for dependency in self.nodes[key].options.deps:
            self._declared_dependents[dependency].add(key)
        if read_write_set.has_star_import:
            self._star_import_keys.add(key)

    def _remove_from_indexes(self, key: str) -> None:
        read_write_set = self._read_write_sets[key]
        for name in set(read_write_set.reads):
            self._readers_by_name[name].remove(key)
        for name in read_write_set.writes:
            self._writers_by_name[name].remove(key)
        for dependency in self.nodes[key].options.deps:
            self._declared_dependents[dependency].discard(key)
        self._star_import_keys.discard(key)

    def _sort_topologically(self) -> list[str]:
        """Return the notebook order with each node's parents moved before it, by depth-first search."""
        sorted_keys: dict[str, None] = {}
        for root in self.notebook_order:
            path = {} if root in sorted_keys else {root: iter(self.sort_keys(self.get_parents(root)))}
            while path:
                key = next(reversed(path))
                parent = next((parent for parent in path[key] if parent not in sorted_keys), None)
                if parent is None:
                    sorted_keys[path.popitem()[0]] = None
                elif parent in path:
                    cycle = [*list(path)[list(path).index(parent) :], parent]
                    raise CycleError([self.nodes[member].label for member in reversed(cycle)])
                else:
                    path[parent] = iter(self.sort_keys(self.get_parents(parent)))
        return list(sorted_keys)


def _find_reachable(keys: Iterable[str], get_neighbours: Callable[[str], Edges]) -> set[str]:
    reached_keys = set(keys)
    pending = list(reached_keys)
    while pending:
        new_keys = get_neighbours(pending.pop()).keys() - reached_keys
        reached_keys |= new_keys
        pending += new_keys
    return reached_keys


def _check_node_count(node_count: int) -> None:
    if node_count > MAX_NODES:
        raise NbdagError(f"a graph is limited to {MAX_NODES:,} cells and tasks. Use `map=` for many items.")
