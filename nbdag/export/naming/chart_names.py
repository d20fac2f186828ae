"""Derives the name of a plotting cell from the chart's title, labels or kind, or from the cell's heading."""

import re
from collections.abc import Mapping

from nbdag.analysis.attribute_paths import get_callee_name, get_callee_path
from nbdag.analysis.extension_points import NamePattern
from nbdag.export.naming.action_names import describe_model
from nbdag.export.naming.cell_summary import CellSummary, iter_strings
from nbdag.export.naming.words import describe_identifier, describe_text, describe_variable
from nbdag.integrations import _export_names as library_names

# A label that does not match, such as "x" or "feature_1", does not say what a chart shows.
AXIS_LABEL_PATTERN = re.compile(r"\w+[^\W\d]")
DRAWING_FUNCTION_PATTERN = re.compile(r"(?:plot|draw|show|visualize)_(\w+)")


def name_chart(cell: CellSummary, heading_topic: str, classes_by_variable: Mapping[str, str]) -> str:
    """Return a name such as `plot_price_vs_area` for `cell`, which draws a chart.

    `heading_topic` is the noun phrase of the markdown heading above `cell`. It is "" if that heading covers
    other code cells too.
    """
    kinds = [kind for kind, pattern in library_names.CHART_NOUNS.items() if cell.find_calls(pattern)]
    if not kinds and all(
        library_names.EMPTY_FIGURE_CALL.matches(get_callee_name(call)) for call in cell.calls
    ):
        return "create_figure"
    fit_calls = cell.find_calls(library_names.TASK_VERBS["train"])
    model = describe_model(cell, fit_calls, classes_by_variable)
    clusterer = describe_model(
        cell, cell.find_calls(library_names.TASK_VERBS["cluster"]), classes_by_variable
    )
    x_label = _describe_label(cell, library_names.X_LABEL_SETTER, "x")
    y_label = _describe_label(cell, library_names.Y_LABEL_SETTER, "y")
    class_names = [get_callee_path(call)[0] for call in cell.calls]
    variable = describe_variable(cell.reads[0]) if len(cell.reads) == 1 else ""
    kind = "_and_".join([kind for kind in kinds if kind != "lines"][:2])
    subjects = (
        *(
            describe_identifier(get_callee_name(call))
            for call in cell.find_calls(library_names.CHARTED_FUNCTION)
        ),
        _describe_label(cell, library_names.TITLE_SETTER, "title"),
        *(
            describe_identifier(name.removesuffix("Display"))
            for name in class_names
            if name.endswith("Display")
        ),
        f"{y_label}_vs_{x_label}"
        if all(map(AXIS_LABEL_PATTERN.fullmatch, (x_label, y_label))) and x_label != y_label
        else "",
        "" if heading_topic.partition("_")[0].endswith("ing") else heading_topic,
        f"{model or 'model'}_fit" if fit_calls else "",
        clusterer and f"{clusterer}_clusters".removeprefix("models_").replace("clustering_", ""),
        f"{variable}_{kind}".rstrip("_") if variable else "",
        kind,
        *kinds,
        *(
            match[1]
            for call in cell.calls
            if (match := DRAWING_FUNCTION_PATTERN.fullmatch(get_callee_name(call)))
        ),
    )
    return next((f"plot_{subject}" for subject in subjects if subject), "draw_figure")


def _describe_label(cell: CellSummary, setter: NamePattern, keyword: str) -> str:
    """Describe the text that `cell` passes to `setter` or as `keyword`, if there is only one such text."""
    arguments = [call.args[0] for call in cell.find_calls(setter) if call.args]
    arguments = arguments or [
        item.value for call in cell.calls for item in call.keywords if item.arg == keyword
    ]
    texts = {" ".join(iter_strings([argument])) for argument in arguments}
    text = texts.pop() if len(texts) == 1 else ""
    if keyword == "title":
        # `describe_text` drops text in parentheses, which may be all that distinguishes two titles, as in
        # "Loss (train)" and "Loss (test)". The final parentheses are removed so that their text is kept.
        text = re.sub(r"\(([\w ]+)\)$", r" \1", text)
    return "" if "=" in text else describe_text(text)  # A label such as "k = 3" does not name the data.
