"""Computes the variables that each block takes as parameters, and those that it returns."""

import ast
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from nbdag.core.def_use import DefUse
from nbdag.export.cells.block import BUILTIN_NAMES, CellBlock, collect_names
from nbdag.export.cells.figures import has_plotting_call
from nbdag.export.cells.kernel_rewrites import walk_top_level
from nbdag.export.plan.call_effects import UserDefinitions
from nbdag.export.plan.late_binding import LateBindings, analyze_late_bindings


@dataclass(frozen=True, slots=True)
class BlockDataflow:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    # `required_inputs` are the inputs that the block's top-level code reads. Any other input is either a
    # global that a called function reads, or a variable that the block rebinds only on some paths, and so may
    # have to return unchanged.
    required_inputs: frozenset[str]
    header_reads: tuple[str, ...]  # The options `when=` and `map=` read these variables.
    # The block may bind or mutate these variables, whether or not anything reads them.
    writes: frozenset[str]
    definite_writes: frozenset[str]
    binds_result: bool  # If true, the result is bound to the task's name.
    possibly_unbound_inputs: frozenset[str] = frozenset()
    possibly_unbound_outputs: frozenset[str] = frozenset()
    # These variables are also module globals while the block runs, because code looks them up by name at run
    # time. An example is a variable that a function from an earlier cell reads, and that was rebound after
    # the function's definition.
    shared_globals: frozenset[str] = frozenset()
    # The block accesses these variables as permanent globals of the module. They are not inputs or outputs.
    module_variables: frozenset[str] = frozenset()
    # If true, the outputs may hold classes, or functions that look up globals.
    outputs_contain_code: bool = False


def analyze_dataflow(
    blocks: Sequence[CellBlock],
    user_definitions: UserDefinitions,
    parameter_names: Collection[str],
    preamble_names: Collection[str],
    preamble_statements: Sequence[ast.stmt],
    optional_keys: Collection[str],
) -> tuple[list[BlockDataflow], set[str]]:
    """Return the dataflow of each of `blocks`, and the names of all variables.

    `parameter_names` are bound before the first block. The blocks in `optional_keys` may be skipped or fail.
    """
    binds_result_by_block = _find_result_bindings(blocks, {*parameter_names, *preamble_names})
    bindings_by_block = [
        [name for name in block.names.writes if name not in preamble_names]
        + ([block.node.key] if binds_result else [])
        for block, binds_result in zip(blocks, binds_result_by_block, strict=True)
    ]
    declared_globals = (
        node.names for block in blocks for node in ast.walk(block.tree) if isinstance(node, ast.Global)
    )
    variables = set(parameter_names).union(*declared_globals, *bindings_by_block)
    # With `map=item:items`, `item` is bound only while that task runs, so it is not in `variables`. It is
    # added to `late_variables`, because a function that the task calls may read `item` as a global.
    writes_by_block = [
        [*names, *(block.node.options.map or ())[:1]]
        for block, names in zip(blocks, bindings_by_block, strict=True)
    ]
    late_variables = variables.union(*writes_by_block)
    late_bindings = analyze_late_bindings(blocks, late_variables, writes_by_block, preamble_statements)
    late_bindings.shared_globals &= late_variables
    dataflows = []
    available_names = set(parameter_names)
    for index, block in enumerate(blocks):
        dataflows.append(
            _compute_block_dataflow(
                block,
                user_definitions,
                binds_result_by_block[index],
                bindings_by_block[index],
                late_bindings,
                index,
                available_names,
            )
        )
        available_names |= dataflows[-1].writes
    dataflows = _prune_dead_outputs(blocks, dataflows, parameter_names, optional_keys)
    return _mark_possibly_unbound(blocks, dataflows, parameter_names, optional_keys, late_bindings), variables


def convert_to_module_globals(dataflow: BlockDataflow, variables: Collection[str]) -> BlockDataflow:
    """Return `dataflow` with `variables` moved from its inputs and outputs to its `module_variables`.

    `variables` must hold the `shared_globals` of every block, because the result has no `shared_globals`.
    """
    inputs = tuple(name for name in dataflow.inputs if name not in variables)
    outputs = tuple(name for name in dataflow.outputs if name not in variables)
    return replace(
        dataflow,
        inputs=inputs,
        outputs=outputs,
        possibly_unbound_inputs=dataflow.possibly_unbound_inputs.intersection(inputs),
        possibly_unbound_outputs=dataflow.possibly_unbound_outputs.intersection(outputs),
        shared_globals=frozenset(),
        module_variables=dataflow.shared_globals
        | {*dataflow.inputs, *dataflow.outputs}.intersection(variables),
    )


def _find_result_bindings(blocks: Sequence[CellBlock], bound_names: set[str]) -> list[bool]:
    """Return, for each block, whether its result is bound to a variable that is named after its task.

    As in the kernel, that happens only if no variable or builtin already has the task's name.
    """
    binds_result_by_block = []
    for block in blocks:
        key = block.node.key
        bound_names.update(block.names.writes)
        binds_result_by_block.append(
            block.node.is_task and key.isidentifier() and key not in bound_names and key not in BUILTIN_NAMES
        )
    return binds_result_by_block


def _compute_block_dataflow(
    block: CellBlock,
    user_definitions: UserDefinitions,
    binds_result: bool,
    bound_names: list[str],
    late_bindings: LateBindings,
    index: int,
    available_names: set[str],
) -> BlockDataflow:
    """Return the dataflow of `block`. Its `outputs` still include the variables that no later block reads."""
    def_use = block.names
    options = block.node.options
    map_item_name = options.map and options.map[0]
    late_reads = (
        name
        for name in late_bindings.reads_by_block[index]
        if name not in def_use.definite_writes or _is_read_before_binding(name, def_use, late_bindings)
    )
    reads = [*def_use.reads, *sorted(late_reads)]
    inputs = tuple(name for name in dict.fromkeys(reads) if name in available_names and name != map_item_name)
    mutated_names = user_definitions.find_mutated_variables(block.tree.body)
    mutated_inputs = [name for name in inputs if name in mutated_names]
    writes = [*bound_names, *mutated_inputs, *sorted(late_bindings.mutations_by_block[index])]
    definite_writes = {*def_use.definite_writes}
    if options.map or options.outputs is not None:
        writes = [
            *(options.outputs or ()),
            *(name for name in mutated_inputs if name not in bound_names and not options.map),
        ]
    if binds_result:
        writes.append(block.node.key)
        definite_writes.add(block.node.key)
    return BlockDataflow(
        inputs=inputs,
        outputs=tuple(dict.fromkeys(writes)),
        required_inputs=frozenset(inputs).intersection(def_use.reads),
        header_reads=tuple(name for name in dict.fromkeys(block.header_reads) if name in available_names),
        writes=frozenset(writes),
        definite_writes=frozenset(definite_writes),
        binds_result=binds_result,
    )


def _is_read_before_binding(name: str, def_use: DefUse, late_bindings: LateBindings) -> bool:
    """Return whether a function from another cell may read the global `name` before this cell binds `name`.

    That is assumed if the cell, whose names are `def_use`, reads any name before it binds `name`, because the
    name that it reads may refer to such a function.
    """
    return name in late_bindings.shared_globals and any(
        step < def_use.definite_writes[name] for step in def_use.reads.values()
    )


def _prune_dead_outputs(
    blocks: Sequence[CellBlock],
    dataflows: Sequence[BlockDataflow],
    parameter_names: Collection[str],
    optional_keys: Collection[str],
) -> list[BlockDataflow]:
    """Return `dataflows` without the outputs that nothing needs.

    An output is kept if a later block reads it, or if the `outputs=` option lists it. A task that draws no
    figure also keeps each variable that it assigns and never uses, which is presumably what the task exists
    to compute. If a block may leave a kept output unassigned, and an earlier block writes that variable, the
    variable also becomes an input, so that the earlier value can be returned.
    """
    first_writer_index = {
        name: index for index, dataflow in reversed(list(enumerate(dataflows))) for name in dataflow.writes
    }
    first_writer_index |= dict.fromkeys(parameter_names, -1)
    updated_dataflows = []
    live_names: set[str] = set()
    for index, (block, dataflow) in reversed(list(enumerate(zip(blocks, dataflows, strict=True)))):
        kept_names = {*_find_unused_assigned_names(block), *(block.node.options.outputs or ())}
        outputs = tuple(name for name in dataflow.outputs if name in live_names or name in kept_names)
        forwarded_names = [
            name
            for name in outputs
            if name not in dataflow.definite_writes and first_writer_index[name] < index
        ]
        inputs = tuple(dict.fromkeys([*dataflow.inputs, *forwarded_names]))
        updated_dataflows.append(replace(dataflow, inputs=inputs, outputs=outputs))
        if block.node.key not in optional_keys:
            live_names -= dataflow.writes
        live_names |= {*inputs, *dataflow.header_reads}
    return updated_dataflows[::-1]


def _find_unused_assigned_names(block: CellBlock) -> set[str]:
    """Return the variables that `block` assigns and never uses.

    The set is empty if `block` is a plain cell or draws a figure.
    """
    if not block.node.is_task or has_plotting_call(block.tree):
        return set()
    assigned_names = {
        target.id
        for node in walk_top_level(block.tree)
        if isinstance(node, ast.Assign | ast.AnnAssign)
        for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
        if isinstance(target, ast.Name)
    }
    return assigned_names - {*collect_names(block.tree), *block.names.deletes, "_"}


def _mark_possibly_unbound(
    blocks: Sequence[CellBlock],
    dataflows: Sequence[BlockDataflow],
    parameter_names: Collection[str],
    optional_keys: Collection[str],
    late_bindings: LateBindings,
) -> list[BlockDataflow]:
    updated_dataflows = []
    # These names are parameters, or outputs of a block that cannot be skipped.
    definitely_bound = set(parameter_names)
    possibly_unbound: set[str] = set()  # These names may be unbound even if their writer ran.
    for index, (block, dataflow) in enumerate(zip(blocks, dataflows, strict=True)):
        # If the writers of a required input are skipped, the block is skipped too, so the input is bound
        # whenever the block runs. A block with `trigger=` may run regardless, and has no such guarantee.
        guaranteed_inputs = (
            dataflow.required_inputs - BUILTIN_NAMES if block.node.options.trigger is None else frozenset()
        )
        unbound_inputs = frozenset(
            name
            for name in dataflow.inputs
            if name in possibly_unbound or not (name in definitely_bound or name in guaranteed_inputs)
        )
        bound_at_start = {*dataflow.inputs} - unbound_inputs | BUILTIN_NAMES.difference(dataflow.inputs)
        unbound_outputs = (
            frozenset(dataflow.outputs) - dataflow.definite_writes - (bound_at_start - block.names.deletes)
        )
        accessed_names = {
            *dataflow.inputs,
            *dataflow.writes,
            *block.names.writes,
            *(block.node.options.map or ())[:1],
        }
        shared_globals = frozenset(
            accessed_names & late_bindings.shared_globals
            if index in late_bindings.blocks_using_globals
            else ()
        )
        produces_code = index in late_bindings.blocks_producing_code or any(
            isinstance(node, ast.ClassDef) for node in walk_top_level(block.tree)
        )
        updated_dataflows.append(
            replace(
                dataflow,
                possibly_unbound_inputs=unbound_inputs,
                possibly_unbound_outputs=unbound_outputs,
                shared_globals=shared_globals,
                outputs_contain_code=produces_code,
            )
        )
        if block.node.key not in optional_keys:
            definitely_bound |= {*dataflow.outputs}
            possibly_unbound -= {*dataflow.outputs}
        possibly_unbound |= unbound_outputs
    return updated_dataflows
