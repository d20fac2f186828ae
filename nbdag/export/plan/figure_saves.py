"""Makes an export save a figure again when a later cell draws on it, as with `ax.set_title(...)`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from nbdag.export.cells.block import CellBlock
from nbdag.export.cells.figures import FigureTracker
from nbdag.export.source_editing import apply_edits, build_prefix_insertion


def append_figure_saves(blocks: Sequence[CellBlock], import_paths: Mapping[str, str]) -> list[CellBlock]:
    """Return `blocks`, with a call of `save_figures` in each block that draws on an earlier block's figure.

    An exported function saves only pyplot's open figures by default, and pyplot closed that figure at the end
    of the earlier block. The added call therefore names the figure, as in `save_figures(ax.figure)`.
    """
    figure_tracker = FigureTracker(import_paths)
    updated_blocks = []
    for block in blocks:
        variables = figure_tracker.list_continued_variables(block.tree)
        sources = dict.fromkeys(figure_tracker.figure_sources[name] for name in variables)
        figure_tracker.record_bindings(block.tree)
        # Each of `sources` is an expression for a figure, such as "ax.figure". It is dropped if the block
        # rebinds its variable `ax`, because the expression may then refer to another figure.
        figures = [source for source in sources if source.partition(".")[0] not in block.names.writes]
        if figures and "save_figures" not in block.names.reads and not block.names.deletes:
            call = f"save_figures({', '.join(figures)})"
            if block.has_result_expression:
                code = apply_edits(block.code, [build_prefix_insertion(block.tree.body[-1], f"{call}\n")])
            else:
                code = f"{block.code.rstrip()}\n{call}"
            block = replace(block, code=code)
        updated_blocks.append(block)
    return updated_blocks
