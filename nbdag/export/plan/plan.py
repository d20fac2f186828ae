"""The export plan, and the sequence of analyses that builds it from a notebook."""

import keyword
import re
from collections import Counter
from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass
from pathlib import Path

from nbdag.analysis.magic_calls import IDENTIFIER_PATTERN
from nbdag.core.errors import NbdagError
from nbdag.core.graph import Graph
from nbdag.core.options import TaskOptions
from nbdag.export import runtime
from nbdag.export.cells.block import BUILTIN_NAMES, CellBlock, collect_names, locate_export_errors
from nbdag.export.cells.reader import read_blocks
from nbdag.export.naming.cell_summary import find_live_outputs
from nbdag.export.naming.task_namer import TaskNamer
from nbdag.export.plan.call_effects import UserDefinitions
from nbdag.export.plan.dataflow import BlockDataflow, analyze_dataflow, convert_to_module_globals
from nbdag.export.plan.figure_saves import append_figure_saves
from nbdag.export.plan.name_checks import check_names_defined, check_reserved_names
from nbdag.export.plan.parameters import Parameter, hoist_parameters
from nbdag.export.plan.plain_cell_merging import merge_plain_blocks
from nbdag.export.plan.preamble import Preamble, hoist_preamble, is_local_package
from nbdag.export.plan.result_expressions import discard_side_effect_results
from nbdag.export.plan.skip_conditions import SkipCondition, build_step_graph, compute_skip_conditions
from nbdag.export.source_editing import make_unique_name
from nbdag.notebook.files import Notebook
from nbdag.notebook.parameters import find_declared_parameters
from nbdag.schedule.dates import DATE_PARAMETER_NAMES

# The generated module may define these globals itself. Each name maps to the dotted path of the only import
# that the notebook may bind to that name, such as "pathlib.Path", or to "" if there is no such import.
RESERVED_NAMES = {
    **dict.fromkeys(("FIGURE_DIRECTORY", "FOLDER", "PARAMETERS", "dag", "main"), ""),
    **{name: f"{runtime.__name__}.{module}.{name}" for name, module in runtime.MODULES_BY_NAME.items()},
    "Path": "pathlib.Path",
    "contextlib": "contextlib",
    "nbdag": "nbdag",
    "os": "os",
    "sys": "sys",
}


@dataclass(frozen=True, slots=True)
class PlanStep:
    """A cell that becomes a function in the exported module.

    Every task is a step. A plain cell is a step only if it has code left after its imports, constants and
    definitions have moved to the top of the module, which is called the preamble.
    """

    name: str
    function_name: str
    block: CellBlock
    dataflow: BlockDataflow
    skip_condition: SkipCondition
    branch_targets: tuple[str, ...]  # A branch chooses among these tasks.
    creates_figures: bool
    # If true, another cell refers to the task's result by the task's name. A call such as `eval(text)`, which
    # could read any variable, does not count as such a reference.
    is_result_read: bool
    starting_heading: str  # This is the heading of the section that starts with the step, if any.

    @property
    def options(self) -> TaskOptions:
        return self.block.node.options

    @property
    def prints_result(self) -> bool:
        """Whether the export prints the step's result, which it does if no other step reads that result.

        A `bash` task's result is the last line of its output. That line is already printed, so it is not
        repeated.
        """
        is_read = self.options.branch or self.is_result_read
        return self.block.has_result_expression and not is_read and not self.options.bash


@dataclass(frozen=True, slots=True)
class ExportPlan:
    notebook_path: Path
    target: str
    introduction: str
    install_commands: list[str]
    warnings: list[str]
    preamble: Preamble
    parameters: list[Parameter]
    parameters_description: str
    # These are the names of the schedule's dates, such as `logical_date`, that the notebook reads.
    date_parameters: tuple[str, ...]
    steps: list[PlanStep]
    graph: Graph
    user_definitions: UserDefinitions
    import_paths: dict[str, str]  # This maps each name that an import binds to its dotted name.
    global_names: frozenset[str]  # The notebook's own code binds these names in the module.
    used_names: frozenset[str]  # A name that a target generates must not be in `used_names`.

    def is_local_import(self, name: str) -> bool:
        """Return whether the imported `name` comes from a module in the notebook's directory."""
        return is_local_package(self.notebook_path.parent, self.import_paths[name].partition(".")[0])


def build_export_plan(notebook: Notebook, target: str) -> ExportPlan:
    notebook_blocks = read_blocks(notebook)
    blocks, parameters, parameters_description = _extract_parameters(
        discard_side_effect_results(notebook_blocks.blocks), notebook
    )
    parameter_names = [parameter.name for parameter in parameters]
    referenced_names = {
        name for block in blocks for name in (*collect_names(block.tree), *block.node.def_use.reads)
    }
    date_parameters = tuple(
        name for name in DATE_PARAMETER_NAMES if name in referenced_names and name not in parameter_names
    )
    parameter_names += date_parameters
    user_definitions = UserDefinitions(blocks)
    map_names = [name for block in blocks for name in block.node.options.map or ()]
    blocks, preamble = hoist_preamble(
        blocks,
        notebook.path.parent,
        [*parameter_names, *map_names],
        RESERVED_NAMES,
        target == "airflow",
    )
    blocks = [block for block in blocks if block.node.is_task or block.tree.body]
    import_paths = {
        name: path for block in notebook_blocks.blocks for name, path in block.names.imports.items()
    }
    has_control_flow = any(
        other.node.options.branch or other.node.options.when or other.node.options.trigger for other in blocks
    )
    # Plain cells are not merged if there is control flow, because merged cells would be skipped or would fail
    # together. Nor are they merged for Airflow, where `is_setup_block` decides for each cell whether every
    # task repeats that cell.
    if not has_control_flow and target != "airflow":
        blocks = merge_plain_blocks(blocks, user_definitions, import_paths)
    blocks = append_figure_saves(blocks, import_paths)
    identifiers = {
        name for block in notebook_blocks.blocks for name in IDENTIFIER_PATTERN.findall(block.code)
    }
    identifiers.update(parameter_names, RESERVED_NAMES)
    task_names = {block.node.key for block in blocks if block.node.is_task}
    blocks = _name_plain_blocks(blocks, identifiers | task_names, preamble)

    # Skip conditions and dataflow depend on each other. The first pass assumes that any step may be skipped.
    optional_keys = {block.node.key for block in blocks if has_control_flow}
    for _ in range(2 if has_control_flow else 1):
        dataflows, variables = analyze_dataflow(
            blocks,
            user_definitions,
            parameter_names,
            preamble.bound_names,
            preamble.parse_statements(),
            optional_keys,
        )
        graph = build_step_graph(blocks, dataflows)
        skip_conditions = compute_skip_conditions(graph, dataflows, parameter_names)
        # With a trigger rule, the run continues after any step fails, so all steps stay optional.
        if not any(block.node.options.trigger for block in blocks):
            optional_keys = {key for key, condition in skip_conditions.items() if condition.is_skippable}
    shared_globals = {name for dataflow in dataflows for name in dataflow.shared_globals}
    check_names_defined(blocks, {*variables, *preamble.bound_names, "print_result", "save_figures"})
    bound_names = {name for block in blocks for name in block.names.writes}
    check_reserved_names(
        blocks,
        shared_globals | (bound_names & {"print_result"}),
        [name for name in RESERVED_NAMES if name != "display"],
    )

    if (
        target == "plain"
        and not has_control_flow
        and _can_stay_global(shared_globals, blocks, parameter_names)
    ):
        dataflows = [convert_to_module_globals(dataflow, shared_globals) for dataflow in dataflows]
    used_names = {
        *preamble.bound_names,
        *shared_globals,
        *bound_names,
        *parameter_names,
        *RESERVED_NAMES,
        *BUILTIN_NAMES,
        *keyword.kwlist,
    }
    mentioned_names = identifiers.union(*(block.header_reads for block in blocks))
    steps: list[PlanStep] = []
    has_sections = len({block.section for block in blocks if block.section.heading}) > 1
    for block, dataflow in zip(blocks, dataflows, strict=True):
        key = block.node.key
        function_name = re.sub(r"\W", "_", key)
        if function_name in used_names or (
            function_name != key and (function_name in identifiers or function_name in task_names)
        ):
            function_name = make_unique_name(f"{function_name}_task", used_names | identifiers | task_names)
        used_names.add(function_name)
        branch_targets = (
            graph.sort_keys(graph.get_declared_dependents(key)) if block.node.options.branch else []
        )
        starts_section = has_sections and (not steps or steps[-1].block.section is not block.section)
        steps.append(
            PlanStep(
                name=key,
                function_name=function_name,
                block=block,
                dataflow=dataflow,
                skip_condition=skip_conditions[key],
                branch_targets=tuple(branch_targets),
                creates_figures=user_definitions.may_draw(block.tree),
                is_result_read=dataflow.binds_result and key in dataflow.outputs and key in mentioned_names,
                starting_heading=block.section.heading if starts_section else "",
            )
        )
    return ExportPlan(
        notebook_path=notebook.path,
        target=target,
        introduction=notebook_blocks.introduction,
        install_commands=notebook_blocks.install_commands,
        warnings=notebook_blocks.warnings,
        preamble=preamble,
        parameters=parameters,
        parameters_description=parameters_description,
        date_parameters=date_parameters,
        steps=steps,
        graph=graph,
        user_definitions=user_definitions,
        import_paths=import_paths,
        global_names=frozenset(
            {*preamble.bound_names, *shared_globals, *(step.function_name for step in steps)}
        ),
        used_names=frozenset(identifiers | used_names),
    )


def _can_stay_global(
    variables: set[str], blocks: Sequence[CellBlock], parameter_names: Sequence[str]
) -> bool:
    """Return whether `variables` can be permanent module globals, instead of being passed between steps.

    They cannot if one is a parameter, a task's name or a name in `map=`, because the exported `main` function
    binds those. Nor can they if any task has `retries=`, because a retry restores only the arguments of the
    task's function.
    """
    return variables.isdisjoint(parameter_names) and not any(
        block.node.options.retries
        or not variables.isdisjoint((block.node.key, *(block.node.options.map or ())))
        for block in blocks
    )


def _extract_parameters(
    blocks: list[CellBlock], notebook: Notebook
) -> tuple[list[CellBlock], list[Parameter], str]:
    """Return the updated `blocks`, the parameters, and the description of the cell tagged `parameters`.

    In the updated `blocks`, literal defaults such as `limit = 10` have moved from that cell to the
    parameters.
    """
    index = next((index for index, block in enumerate(blocks) if block.is_parameters), None)
    if index is None:
        return blocks, [], ""
    block, parameters = hoist_parameters(blocks[index], find_declared_parameters(notebook))
    earlier_writers = {name: earlier for earlier in blocks[:index] for name in earlier.names.writes}
    with locate_export_errors(block.cell_number, block.raw_source):
        for name in (parameter.name for parameter in parameters if parameter.name in earlier_writers):
            raise NbdagError(
                f"cell {earlier_writers[name].cell_number} binds the parameter `{name}` first. Rename one."
            )
    return (
        [*blocks[:index], replace(block, description=""), *blocks[index + 1 :]],
        parameters,
        block.description,
    )


def _name_plain_blocks(
    blocks: Sequence[CellBlock], used_names: set[str], preamble: Preamble
) -> list[CellBlock]:
    """Give each plain block a key that describes it and is not in `used_names`."""
    namer = TaskNamer(used_names, "explore")
    for section in preamble.sections:
        namer.record_bindings([statement.node for statement in section.imports])
    namer.record_bindings(preamble.parse_statements())
    block_counts = Counter(block.section for block in blocks)
    named_blocks = []
    for block, live_outputs in zip(blocks, find_live_outputs([block.names for block in blocks]), strict=True):
        namer.record_bindings(block.tree.body)
        if not block.node.is_task:
            name = (
                make_unique_name("set_parameters", used_names)
                if block.is_parameters
                else namer.name_cell(
                    block.tree.body,
                    live_outputs,
                    block.section.heading,
                    block_counts[block.section] == 1,
                )
            )
            block = replace(block, node=replace(block.node, key=name))
        named_blocks.append(block)
    return named_blocks
