"""Merges runs of consecutive plain cells, so that a section of small cells becomes one function."""

import ast
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from nbdag.export.cells.block import CellBlock, analyze_statements
from nbdag.export.cells.figures import FigureTracker
from nbdag.export.cells.kernel_rewrites import unwrap_expected_failures
from nbdag.export.cells.purity import DefinitionNode
from nbdag.export.cells.setup_statements import is_mostly_configuration
from nbdag.export.naming.topics import list_topics
from nbdag.export.plan.call_effects import UserDefinitions
from nbdag.export.plan.result_expressions import convert_result_to_print
from nbdag.export.source_editing import format_wrapped_comment

MAX_GROUP_LINES = 60
# A group is a run of cells that were merged into one block. A group with fewer lines than this is too small
# to be a function of its own, so the next cell joins it even if their topics differ.
MIN_GROUP_LINES = 8


def merge_plain_blocks(
    blocks: Sequence[CellBlock], user_definitions: UserDefinitions, import_paths: Mapping[str, str]
) -> list[CellBlock]:
    """Return `blocks` with each run of consecutive, related plain blocks merged into one block.

    The figures of a function are saved when it returns, so a block that draws is merged only with the blocks
    that continue its figure.
    """
    # The second pass joins neighboring groups that turned out to have the same topic.
    groups = _merge_neighbors(blocks, user_definitions, import_paths)
    return _merge_neighbors(groups, user_definitions, import_paths)


def _merge_neighbors(
    blocks: Sequence[CellBlock], user_definitions: UserDefinitions, import_paths: Mapping[str, str]
) -> list[CellBlock]:
    merged_blocks: list[CellBlock] = []
    figure_tracker = FigureTracker(import_paths)
    is_drawing = False  # This is true if the last of `merged_blocks` draws.
    for index, block in enumerate(blocks):
        group = merged_blocks[-1] if merged_blocks else None
        may_draw = user_definitions.may_draw(block.tree)
        if group is None or not _can_merge(group, block):
            is_related = False
        elif is_drawing or may_draw:
            is_related = figure_tracker.continues_figure(group.tree, block.tree)
        else:
            is_related = _is_related(group, blocks[index : index + 2], import_paths)
        if group and is_related:
            merged_blocks[-1] = _merge_blocks(group, block)
        else:
            merged_blocks.append(block)
            is_drawing = may_draw
        figure_tracker.record_bindings(block.tree)
    return merged_blocks


def _can_merge(group: CellBlock, block: CellBlock) -> bool:
    line_count = sum(len(member.code.strip().split("\n")) for member in (group, block))
    return (
        block.section is group.section
        and line_count <= MAX_GROUP_LINES
        and not any(item.node.is_task or item.is_parameters or item.exception_name for item in (group, block))
    )


def _is_related(group: CellBlock, blocks: Sequence[CellBlock], module_names: Collection[str]) -> bool:
    """Return whether `blocks[0]` belongs in one function with `group`, which is directly above it.

    `blocks[1]`, if present, is the block after `blocks[0]`. A block that mostly configures libraries is
    related only to another such block. Otherwise `blocks[0]` is related if it is under a markdown heading, if
    a plain cell in `blocks` reads a variable that `group` binds, or if `group` is short. Failing that,
    `blocks[0]` must have no topic, or a main topic (such as "lists") that `group` has too.
    """
    block = blocks[0]
    is_group_setup, is_block_setup = (
        is_mostly_configuration(item.tree.body, module_names) for item in (group, block)
    )
    if is_group_setup or is_block_setup:
        return is_group_setup and is_block_setup
    reads = analyze_statements(
        *(node for item in blocks if not item.node.is_task for node in item.tree.body)
    ).reads
    if block.section.heading or not reads.keys().isdisjoint(group.names.writes):
        return True
    group_topics, topics = (
        list_topics([*unwrap_expected_failures(item.tree.body)]) for item in (group, block)
    )
    is_small = len(group.code.strip().split("\n")) < MIN_GROUP_LINES
    return is_small or not topics or topics[0] in group_topics


def _merge_blocks(group: CellBlock, block: CellBlock) -> CellBlock:
    """Return one block that runs `group` and then `block`. Their descriptions become comments."""
    first_code, second_code = (
        f"{format_wrapped_comment(item.description)}\n{convert_result_to_print(item).code.strip()}".lstrip()
        for item in (group, block)
    )
    # A blank line separates the two, unless `block` is a one-line expression below a one-line statement.
    last_statement = group.tree.body[-1]
    is_compact = (
        "\n" not in second_code
        and isinstance(block.tree.body[-1], ast.Expr)
        and last_statement.lineno == last_statement.end_lineno
        and not isinstance(last_statement, DefinitionNode)
    )
    code = first_code + ("\n" if is_compact else "\n\n") + second_code
    return replace(group, code=code, has_result_expression=False, description="")
