"""Late binding: variables that functions, lambdas, generators or strings look up after their cell has run.

A function defined in a step closes over that step's variables. This matches the notebook unless a variable
changes before the call. Such a variable becomes a shared global: it is passed between steps as usual, and is
also a module global in each step that may look it up.

"Deferred code" means a function, class, lambda or generator expression, whose body may run after its
definition. A "lookup" is a read of a notebook variable by deferred code, or through a string as in `eval`.
"""

import ast
from bisect import bisect
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from nbdag.analysis import name_patterns
from nbdag.analysis.attribute_paths import get_argument_nodes, get_callee_name
from nbdag.analysis.dynamic_names import (
    ALL_VARIABLES,
    NAMES_IN_ARGUMENTS,
    extract_identifiers,
    find_dynamic_reads,
    iter_string_literals,
)
from nbdag.analysis.global_usage import analyze_global_usage
from nbdag.export.cells.block import CellBlock, analyze_statements, collect_names
from nbdag.export.cells.kernel_rewrites import SCOPE_NODE_TYPES, walk_top_level
from nbdag.export.cells.purity import DefinitionNode, reads_variables_by_name

DEFERRED_NODE_TYPES = (*SCOPE_NODE_TYPES, ast.GeneratorExp)
NO_ARGUMENTS = ast.arguments([], [], None, [], [], None, [])
COMPREHENSION_NODE_TYPES = (ast.ListComp, ast.SetComp, ast.DictComp)
# These functions of the export runtime do not retain the function that they are given.
EAGER_RUNTIME_FUNCTIONS = ("time_it", "time_loop")


@dataclass(frozen=True, slots=True)
class LateLookup:
    name: str
    block_index: int  # The block at this index defines the code that looks up `name`.
    is_mutation: bool = False
    is_dynamic: bool = False


@dataclass(slots=True)
class LateBindings:
    shared_globals: set[str] = field(default_factory=set)
    # The keys and members of the remaining fields are block indexes.
    reads_by_block: dict[int, set[str]] = field(default_factory=lambda: defaultdict(set))
    mutations_by_block: dict[int, set[str]] = field(default_factory=lambda: defaultdict(set))
    blocks_using_globals: set[int] = field(default_factory=set)
    # The variables or the result of each of these blocks may hold deferred code that reads a shared global.
    blocks_producing_code: set[int] = field(default_factory=set)


def analyze_late_bindings(
    blocks: Sequence[CellBlock],
    variables: Collection[str],
    writes: Sequence[Collection[str]],
    preamble_statements: Sequence[ast.stmt],
) -> LateBindings:
    """Find the `variables` that must be shared globals. `writes` holds the names that each block may bind."""
    # The functions and classes that moved to the top of the module (`preamble_statements`) name none of
    # `variables`. They are traced only if one of them may read a variable through a string, as in `eval`.
    definitions = [node for node in preamble_statements if isinstance(node, DefinitionNode)]
    tracer = _LookupTracer(
        blocks, variables, definitions if any(map(reads_variables_by_name, definitions)) else []
    )
    late_bindings = tracer.late_bindings
    writer_indexes: dict[str, list[int]] = defaultdict(list)
    for block_index, bound_names in enumerate(writes):
        for name in bound_names:
            writer_indexes[name].append(block_index)
    for block_index, lookups in enumerate(tracer.reached_by_block):
        for lookup in lookups:
            indexes = writer_indexes[lookup.name]
            is_rebound_before_call = bisect(indexes, block_index) > bisect(indexes, lookup.block_index)
            if lookup.is_dynamic or lookup.is_mutation or is_rebound_before_call:
                late_bindings.shared_globals.add(lookup.name)
    for block_index, lookups in enumerate(tracer.reached_by_block):
        late_bindings.reads_by_block[block_index] |= {
            lookup.name for lookup in lookups
        } & late_bindings.shared_globals
        late_bindings.mutations_by_block[block_index] |= {
            lookup.name for lookup in lookups if lookup.is_mutation
        }
    # If deferred code reads a variable that only later blocks bind, its step has no such variable to close
    # over. The variable must be a shared global, even if no block calls that code.
    for lookup in tracer.all_lookups:
        if (indexes := writer_indexes[lookup.name]) and indexes[0] > lookup.block_index:
            late_bindings.shared_globals.add(lookup.name)
    for block_index, names in enumerate(tracer.referenced_names_by_block):
        late_bindings.reads_by_block[block_index] |= names - late_bindings.shared_globals
        if late_bindings.shared_globals & (names | late_bindings.reads_by_block[block_index]):
            late_bindings.blocks_using_globals.add(block_index)
        if any(
            lookup.name in late_bindings.shared_globals for lookup in tracer.produced_by_block[block_index]
        ):
            late_bindings.blocks_producing_code.add(block_index)
    # Linters report a global as undefined unless some function assigns it under a `global` statement, and
    # only the blocks in `blocks_using_globals` get such statements. If that set has no writer of `name`, the
    # first writer is added. A `parallel` task is passed over, because a function that uses globals cannot run
    # in a worker process.
    for name in sorted(late_bindings.shared_globals):
        if late_bindings.blocks_using_globals.isdisjoint(writer_indexes[name]):
            indexes = [index for index in writer_indexes[name] if not blocks[index].node.options.parallel]
            late_bindings.blocks_using_globals.update(indexes[:1])
    return late_bindings


class _LookupTracer:
    """Propagates the lookups of deferred code to the variables that may refer to that code."""

    def __init__(
        self, blocks: Sequence[CellBlock], variables: Collection[str], definitions: Sequence[DefinitionNode]
    ) -> None:
        """`definitions` are functions and classes that exist before the first of `blocks` runs."""
        self.variables = {*variables, *(definition.name for definition in definitions)}
        trees = [*definitions, *(block.tree for block in blocks)]
        self.string_literals = [text for tree in trees for text in iter_string_literals(tree)]
        self.late_bindings = LateBindings()
        self.lookups_by_variable: dict[str, set[LateLookup]] = defaultdict(set)
        self.non_escaping_functions: set[str] = set()  # The results of these functions hold no deferred code.
        # The deferred code that performs these lookups was stored in a mutable object, as in
        # `callbacks.append(function)`, so any later statement may call that code.
        self.escaped_lookups: set[LateLookup] = set()
        self.all_lookups: set[LateLookup] = set()
        self.reached_by_block: list[set[LateLookup]] = []
        self.referenced_names_by_block: list[set[str]] = []
        self.produced_by_block: list[set[LateLookup]] = []
        for definition in definitions:
            self.lookups_by_variable[definition.name] = self.find_lookups(definition, -1)
        for block_index, block in enumerate(blocks):
            self.reached_by_block.append(set())
            self.referenced_names_by_block.append(set())
            result_lookups = set()
            for statement in block.tree.body:
                result_lookups = self.trace_statement(statement, block_index)
            if block.has_result_expression:
                self.lookups_by_variable[block.node.key] |= result_lookups
            self.produced_by_block.append(
                set().union(
                    *(self.lookups_by_variable[name] for name in (*block.names.writes, block.node.key))
                )
            )

    def trace_statement(self, statement: ast.stmt, block_index: int) -> set[LateLookup]:
        """Record the lookups that may happen while `statement` runs.

        Return the lookups that may happen later, through a value that `statement` produces. For example, the
        result for `f = lambda: x` is the lookup of `x`, because calling `f` reads `x`.
        """
        def_use = analyze_statements(statement)
        nodes = list(walk_top_level(statement))
        consumed_ids = set(_iter_consumed_argument_ids(nodes))
        callee_ids = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
        reached_lookups = set(self.escaped_lookups)
        retained_lookups: set[LateLookup] = set()
        for node in nodes:
            if isinstance(node, DEFERRED_NODE_TYPES):
                lookups = self.find_lookups(node, block_index)
                self.all_lookups |= lookups
                self.referenced_names_by_block[block_index] |= {lookup.name for lookup in lookups}
                may_run = not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) or node.decorator_list
                if may_run and not isinstance(node, ast.ClassDef):
                    reached_lookups |= lookups
                if id(node) not in consumed_ids or not self.is_non_escaping(node, lookups):
                    retained_lookups |= lookups
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                is_only_called = id(node) in consumed_ids or id(node) in callee_ids
                if not (is_only_called and node.id in self.non_escaping_functions):
                    retained_lookups |= self.lookups_by_variable[node.id]
            elif isinstance(node, ast.Call):
                has_comprehension = any(isinstance(child, COMPREHENSION_NODE_TYPES) for child in nodes)
                dynamic_reads = find_dynamic_reads(node, self.string_literals, in_function=False)
                direct_lookups = {
                    LateLookup(
                        name, block_index, is_dynamic=has_comprehension or ALL_VARIABLES in dynamic_reads
                    )
                    for name in dynamic_reads
                }
                self.referenced_names_by_block[block_index] |= {
                    name for name in dynamic_reads if name in self.variables
                }
                reached_lookups |= direct_lookups
                retained_lookups |= {
                    lookup for name in dynamic_reads for lookup in self.lookups_by_variable[name]
                }
        for name in def_use.reads:
            reached_lookups |= self.lookups_by_variable[name]
            if isinstance(statement, SCOPE_NODE_TYPES):
                retained_lookups |= self.lookups_by_variable[name]
        self.reached_by_block[block_index] |= self.compute_transitive_lookups(reached_lookups, statement)
        for name in def_use.writes:
            self.lookups_by_variable[name] = retained_lookups | (
                set() if name in def_use.definite_writes else self.lookups_by_variable[name]
            )
            self.non_escaping_functions.discard(name)
        if isinstance(statement, ast.FunctionDef) and self.is_non_escaping(statement, retained_lookups):
            self.non_escaping_functions.add(statement.name)
        for name in def_use.mutated_names:
            self.escaped_lookups |= retained_lookups - self.lookups_by_variable[name]
        return retained_lookups

    def compute_transitive_lookups(
        self, lookups: Iterable[LateLookup], statement: ast.stmt
    ) -> set[LateLookup]:
        reached_lookups = set()
        pending = list(lookups)
        while pending:
            if (lookup := pending.pop()) in reached_lookups:
                continue
            reached_lookups.add(lookup)
            pending += self.lookups_by_variable[lookup.name]
            if lookup.name in (ALL_VARIABLES, NAMES_IN_ARGUMENTS):
                has_literal_arguments = (
                    lookup.name == NAMES_IN_ARGUMENTS
                    and not collect_names(statement) & self.find_data_variables()
                )
                names = (
                    extract_identifiers(iter_string_literals(statement))
                    if has_literal_arguments
                    else self.variables
                )
                pending += [LateLookup(name, lookup.block_index, is_dynamic=True) for name in names]
        return {lookup for lookup in reached_lookups if lookup.name in self.variables}

    def find_data_variables(self) -> set[str]:
        """Return the variables that hold no deferred code.

        If a statement passes one of them to a function that calls `eval`, the variable may hold a string that
        names any other variable.
        """
        return {name for name in self.variables if not self.lookups_by_variable[name]}

    def is_non_escaping(self, node: ast.AST, lookups: Iterable[LateLookup]) -> bool:
        """Return whether the result of calling `node` holds no deferred code."""
        descendants = [child for child in ast.walk(node) if child is not node]
        consumed_ids = set(_iter_consumed_argument_ids(descendants))
        callee_ids = {id(child.func) for child in descendants if isinstance(child, ast.Call)}
        deferred_types = (*DEFERRED_NODE_TYPES, ast.Yield, ast.YieldFrom)
        if getattr(node, "decorator_list", ()) or any(
            isinstance(child, deferred_types) and id(child) not in consumed_ids for child in descendants
        ):
            return False
        code_variables = {lookup.name for lookup in lookups if self.lookups_by_variable[lookup.name]}
        references = [
            child for child in descendants if isinstance(child, ast.Name) and child.id in code_variables
        ]
        return all(
            reference.id in self.non_escaping_functions and id(reference) in callee_ids
            for reference in references
        )

    def find_lookups(
        self, node: DefinitionNode | ast.Lambda | ast.GeneratorExp, block_index: int
    ) -> set[LateLookup]:
        definition = ast.Lambda(NO_ARGUMENTS, node) if isinstance(node, ast.GeneratorExp) else node
        usage = analyze_global_usage(definition)
        mutated_names = set(usage.assigned_names)
        dynamic_reads = set()
        for child in ast.walk(definition):
            if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
                mutated_names |= analyze_statements(*child.body).mutated_names
            elif isinstance(child, ast.Lambda):
                mutated_names |= analyze_statements(ast.Expr(child.body)).mutated_names
            elif isinstance(child, ast.Call):
                dynamic_reads |= find_dynamic_reads(child, self.string_literals, in_function=True)
            elif isinstance(child, ast.Global):
                self.late_bindings.shared_globals.update(child.names)
            elif isinstance(child, ast.ClassDef):
                # In a class body, `x = x` skips the enclosing function's variables and reads the global `x`.
                # A name that the body both reads and binds must therefore be a shared global.
                class_body = analyze_statements(*child.body)
                self.late_bindings.shared_globals |= class_body.reads.keys() & class_body.writes
                self.late_bindings.blocks_using_globals.add(block_index)
        # A class is always a shared global. As a local variable, the class `Point` would have the qualified
        # name `step.<locals>.Point`, so its repr would differ from the notebook's.
        if isinstance(node, ast.ClassDef):
            self.late_bindings.shared_globals.add(node.name)
        lookups = {
            LateLookup(name, block_index, name in mutated_names)
            for name in usage.call_time_names
            if name in self.variables
        }
        return lookups | {
            LateLookup(name, block_index, is_dynamic=True)
            for name in dynamic_reads
            if name in self.variables or name in (ALL_VARIABLES, NAMES_IN_ARGUMENTS)
        }


def _iter_consumed_argument_ids(nodes: Iterable[ast.AST]) -> Iterator[int]:
    """Yield the `id` of each argument in `nodes` that its callee does not retain."""
    for node in nodes:
        if isinstance(node, ast.Call):
            name = get_callee_name(node)
            is_method = isinstance(node.func, ast.Attribute)
            eager_names = name_patterns.EAGER_METHOD if is_method else name_patterns.EAGER_FUNCTION
            if name in EAGER_RUNTIME_FUNCTIONS or eager_names.matches(name):
                yield from map(id, get_argument_nodes(node))
