"""Computes the parents of each step, and whether any of those parents can cause the step to be skipped."""

from collections.abc import Collection, Iterator, Sequence
from copy import replace
from dataclasses import dataclass

from nbdag.core.def_use import DefUse
from nbdag.core.graph import Graph, ReadWriteSet
from nbdag.export.cells.block import BUILTIN_NAMES, CellBlock
from nbdag.export.plan.dataflow import BlockDataflow


@dataclass(frozen=True, slots=True)
class SkipCondition:
    parents: tuple[str, ...]  # The parents are the tasks in `deps=` and the tasks in `writers`.
    # `writers` lists the writers of each variable that the step reads, nearest first.
    writers: dict[str, list[str]]
    optional_reads: tuple[str, ...]  # The step can run even if the writers of these variables did not.
    is_skippable: bool
    # If true, the exported code calls `RunState.should_run` for this step at run time. That is so if the step
    # or one of its ancestors may be skipped, or if any task of the notebook has `trigger=`.
    is_tracked: bool


def build_step_graph(blocks: Sequence[CellBlock], dataflows: Sequence[BlockDataflow]) -> Graph:
    """Return the graph of `blocks`, with the edges that their inputs and outputs imply."""
    graph = Graph(replace(block.node, def_use=DefUse()) for block in blocks)
    for block, dataflow in zip(blocks, dataflows, strict=True):
        graph.update_read_write_set(
            block.node.key,
            ReadWriteSet(tuple(dict.fromkeys([*dataflow.inputs, *dataflow.header_reads])), dataflow.outputs),
        )
    return graph


def compute_skip_conditions(
    graph: Graph, dataflows: Sequence[BlockDataflow], parameter_names: Collection[str]
) -> dict[str, SkipCondition]:
    conditions: dict[str, SkipCondition] = {}
    has_triggers = any(node.options.trigger for node in graph.nodes.values())
    for key, dataflow in zip(graph.execution_order, dataflows, strict=True):
        options = graph.nodes[key].options
        # With trigger rules, a step can run after its nearest writer failed, and then reads an earlier
        # writer's value. This applies to a task with `trigger=` and to every plain cell.
        sees_past_failures = has_triggers and (options.trigger or not graph.nodes[key].is_task)
        writers = {
            name: list(
                graph.iter_writers(name, key)
                if sees_past_failures
                else _iter_reaching_writers(graph, name, key, conditions)
            )
            for name in graph.get_reads(key)
            if next(graph.iter_writers(name, key), None)
        }
        optional_reads = tuple(
            name
            for name in writers
            if name not in (*dataflow.required_inputs, *dataflow.header_reads)
            or name in parameter_names
            or name in BUILTIN_NAMES
        )
        is_skippable = (
            bool(options.when or options.trigger)
            or any(graph.nodes[task].options.branch or conditions[task].is_skippable for task in options.deps)
            or any(
                name not in optional_reads and all(conditions[task].is_skippable for task in tasks)
                for name, tasks in writers.items()
            )
        )
        parents = tuple(graph.sort_keys({*options.deps}.union(*writers.values())))
        is_tracked = has_triggers or is_skippable or any(conditions[task].is_tracked for task in parents)
        conditions[key] = SkipCondition(parents, writers, optional_reads, is_skippable, is_tracked)
    return conditions


def _iter_reaching_writers(
    graph: Graph, name: str, key: str, conditions: dict[str, SkipCondition]
) -> Iterator[str]:
    """Yield the writers of `name` before `key`, up to the first one that cannot be skipped."""
    for writer in graph.iter_writers(name, key):
        yield writer
        if not conditions[writer].is_skippable:
            return
