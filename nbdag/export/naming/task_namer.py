"""Chooses a unique name of the form verb_noun for each cell.

A name comes from the heading above the cell, from a well-known call such as `read_csv`, or from a variable
that the cell binds. Cells that would have the same name are numbered.
"""

import ast
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

from nbdag.analysis.attribute_paths import get_attribute_path, get_callee_name
from nbdag.analysis.extension_points import NamePattern
from nbdag.export.cells.block import collect_names
from nbdag.export.cells.cost_estimation import is_seed_call
from nbdag.export.cells.figures import has_plotting_call
from nbdag.export.cells.purity import DefinitionNode
from nbdag.export.cells.setup_statements import (
    is_library_configuration,
    is_mostly_configuration,
    is_setup_statement,
)
from nbdag.export.imports import extract_imports
from nbdag.export.naming.action_names import describe_action, find_class_name
from nbdag.export.naming.cell_summary import (
    GENERATED_NAMES,
    PRINTER,
    CellSummary,
    iter_assignments,
    summarize_cell,
)
from nbdag.export.naming.chart_names import name_chart
from nbdag.export.naming.topics import list_topics
from nbdag.export.naming.words import (
    HEADING_VERBS,
    describe_heading,
    describe_identifier,
    describe_variable,
    describe_variables,
)
from nbdag.integrations import _export_names as library_names

RESULT_PRINTER = NamePattern("print_result")
TIMER = NamePattern("time_it time_loop")
# A cell that performs one of these operations, and binds nothing for later cells, probably only demonstrates
# the operation. Such a cell is named after its heading rather than after the operation.
EXAMPLE_VERBS = ("aggregate", "clean", "generate", "group", "merge", "pivot")
# These verbs are never taken from a heading, because they are detected from a cell's calls. A cell under
# "Load the data" that has no call such as `read_csv` probably loads nothing.
RECOGNIZED_VERBS = ("download", "fetch", "fit", "load", "plot", "read", "save", "train", "visualize", "write")


class TaskNamer:
    """Names cells in notebook order. Pass each cell to `record_bindings`, whether or not it gets a name."""

    def __init__(self, used_names: Iterable[str], neutral_verb: str) -> None:
        """`neutral_verb` starts a name that comes from a heading or a topic, as in `explore_joins`."""
        self.notebook_names = frozenset(used_names)
        self.used_names = set(self.notebook_names)
        self.neutral_verb = neutral_verb
        self.name_counts: Counter[str] = Counter()
        self.packages_by_name: dict[str, str] = {}
        self.definitions: dict[str, DefinitionNode] = {}
        self.classes_by_variable: dict[str, str] = {}
        self.figure_variables: set[str] = set()  # These variables hold a figure or axes.

    def record_bindings(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self.packages_by_name |= {item.bound_name: item.package for item in extract_imports(statement)}
            if isinstance(statement, DefinitionNode):
                self.definitions[statement.name] = statement
        for name, value in iter_assignments(statements):
            self.classes_by_variable[name] = find_class_name(value)
            self.figure_variables.discard(name)
            if isinstance(value, ast.Call) and library_names.DRAWING_SURFACE_FACTORY.matches(
                get_callee_name(value)
            ):
                self.figure_variables.add(name)

    def name_cell(
        self, statements: Sequence[ast.stmt], live_outputs: Collection[str], heading: str, fills_section: bool
    ) -> str:
        """Return an unused name for the cell `statements`.

        `live_outputs` are the variables that the cell binds and that a later cell reads. `fills_section` is
        true if the cell is the only code cell under the markdown heading `heading`.
        """
        cell = summarize_cell(statements, live_outputs, {*self.packages_by_name, *self.definitions})
        candidates = filter(None, self._iter_candidates(cell, heading, fills_section))
        stem = _remove_repeated_verb(_remove_accents(next(candidates)))
        if stem in self.notebook_names:
            # The notebook already uses the name `stem`, for example for scikit-learn's function `load_iris`
            # or for a task `plot_lines`. The variants `load_iris_data` and `draw_lines` avoid a numeric
            # suffix.
            stem = f"{stem}_data" if stem.startswith("load_") else re.sub("^plot_", "draw_", stem)
        name = stem
        while name in self.used_names:
            self.name_counts[stem] += 1
            name = f"{stem}_{self.name_counts[stem] + 1}"
        self.used_names.add(name)
        return name

    def _iter_candidates(self, cell: CellSummary, heading: str, fills_section: bool) -> Iterator[str]:
        """Yield a name for `cell` by each rule, or "" where a rule does not apply. The best rule is first."""
        heading_verb, topic = describe_heading(heading)
        own_topic = topic if fills_section else ""
        yield self._name_setup(cell)
        callees = (self.definitions.get(get_callee_name(call)) for call in cell.calls)
        if any(map(has_plotting_call, [*cell.statements, *filter(None, callees)])):
            yield name_chart(cell, own_topic, self.classes_by_variable)
        if cell.reads and self.figure_variables.issuperset(cell.reads):
            yield "update_figure"
        if sum(isinstance(node, ast.Assert) for node in cell.statements) > len(cell.statements) / 2:
            yield f"check_{own_topic or 'results'}"
        verb = "prepare" if cell.live_outputs and not cell.has_output else self.neutral_verb
        if own_topic and heading_verb not in ("", *RECOGNIZED_VERBS):
            verb = heading_verb
        # The export merges consecutive plain cells, and wraps the last expression of each in `print_result`.
        # A `cell` with such a call and with other prints is probably a merged one. No single call describes a
        # merged cell, so the rules in this branch are skipped.
        if not cell.find_calls(RESULT_PRINTER) or len(cell.find_calls(PRINTER)) == 1:
            action_verb, subject = describe_action(cell, self.classes_by_variable)
            action_name = subject and f"{action_verb}_{subject}"
            heading_name = f"{verb}_{own_topic}" if own_topic and verb != "prepare" else ""
            is_example = action_verb in EXAMPLE_VERBS and not cell.live_outputs
            yield from (heading_name, action_name) if is_example else (action_name, heading_name)
            yield "" if action_verb else self._name_call(cell)
            if cell.has_output and cell.assignments.keys().isdisjoint(cell.live_outputs):
                yield self._name_output(cell, topic)
            yield _name_live_output(cell)
            yield action_verb and f"{action_verb}_data"
        if cell.find_calls(TIMER):
            yield f"time_{topic or 'statements'}"
        yield f"{verb}_{topic or _describe_content(cell)}"

    def _name_setup(self, cell: CellSummary) -> str:
        """Return a name for `cell` if it only defines functions, or if it mostly configures libraries."""
        statements = cell.statements
        names = [node.name for node in statements if isinstance(node, DefinitionNode)]
        if names and not cell.calls:
            phrases = [
                describe_identifier(name) for name in names if len(names) <= 2 or name in cell.live_outputs
            ]
            subject = "_and_".join(filter(None, phrases)) if len(phrases) <= 2 else ""
            return f"define_{subject or 'functions'}"
        settings = [node for node in statements if is_library_configuration(node, self.packages_by_name)]
        is_setup = all(is_setup_statement(node, self.packages_by_name) for node in statements)
        if not settings or not (is_setup or is_mostly_configuration(statements, self.packages_by_name)):
            return ""
        if all(isinstance(node, ast.Expr) and is_seed_call(node.value) for node in statements):
            return "seed_random_generators"
        names = [name for node in settings for name in collect_names(node) if name in self.packages_by_name]
        packages = {describe_identifier(self.packages_by_name[name]) for name in names}
        return f"configure_{(packages.pop() if len(packages) == 1 else '') or 'libraries'}"

    def _name_call(self, cell: CellSummary) -> str:
        """Return a name such as `run_add_features` if `cell` has one call, of a function of the notebook.

        The result is "" unless the function's name starts with a verb, as `add_features` does. It is also ""
        if `cell` binds a descriptively named variable that a later cell reads.
        """
        callee_names = [name for call in cell.calls if (name := get_callee_name(call)) not in GENERATED_NAMES]
        if len(callee_names) != 1 or callee_names[0] not in self.definitions:
            return ""
        phrase = describe_identifier(callee_names[0])
        has_live_output = any(map(describe_variable, cell.live_outputs))
        return f"run_{phrase}" if phrase.partition("_")[0] in HEADING_VERBS and not has_live_output else ""

    def _name_output(self, cell: CellSummary, topic: str) -> str:
        """Return a name derived from the one function or variable whose value `cell` shows, or "".

        Examples are `compute_accuracy` for `accuracy(model)`, and `show_sales_head` for `sales.head()`.
        `topic` is the noun phrase of the cell's heading. If `topic` is not empty, a cell that calls one of
        the notebook's functions gets "".
        """
        for call in cell.calls:
            is_applied = get_callee_name(call) == "apply" and call.args
            if (name := getattr(call.args[0] if is_applied else call.func, "id", "")) in self.definitions:
                is_sole_call = len(cell.calls) - len(cell.find_calls(PRINTER)) == 1
                phrase = describe_variable(name) if is_sole_call and not topic else ""
                return phrase and f"{'apply' if is_applied else 'compute'}_{phrase}"
        if (
            cell.mutated_variables
            or len(cell.reads) != 1
            or not (variable := describe_variable(cell.reads[0]))
        ):
            return ""
        attributes = [
            describe_identifier(node.attr)
            for statement in cell.statements
            for node in ast.walk(statement)
            if isinstance(node, ast.Attribute)
        ]
        return "_".join(["show", variable, *(attributes if len(attributes) == 1 else ())])


def _describe_content(cell: CellSummary) -> str:
    """Return a noun phrase for `cell` from its `list_topics`, such as "lists_and_tuples".

    If the topic is a table operation, the phrase starts with the variable on which `cell` calls the most
    methods, as in "sales_grouping".
    """
    topics = list_topics(cell.statements)
    receivers = Counter(name for call in cell.calls for name in get_attribute_path(call)[:1])
    names = (name for name, _ in receivers.most_common() if name in cell.reads or name in cell.assignments)
    variable = describe_variable(next(names, ""))
    if (
        variable
        and "group" not in variable
        and not library_names.TABLE_OPERATION_CALLS.keys().isdisjoint(topics)
    ):
        return f"{variable}_{topics[0]}"
    return "_and_".join(topics) or variable or "data"


def _name_live_output(cell: CellSummary) -> str:
    """Return a name such as `compute_totals`, after the variables that `cell` assigns and later cells read.

    If there are none, the name comes from the last variable that `cell` assigns, or from those that it
    mutates.
    """
    variables = [name for name in cell.live_outputs if name in cell.assignments]
    if len(variables) == 2:
        variables = [*filter(describe_variable, variables)] or variables
    if not cell.assignments:
        variables = cell.mutated_variables
    if not variables and cell.reads:
        variables = [*cell.assignments][-1:]
    if not (subject := describe_variables(variables)):
        values = [cell.assignments[name] for name in variables if name in cell.assignments]
        class_name = find_class_name(values[0]) if len(values) == 1 else ""
        return class_name and f"build_{describe_identifier(class_name)}"
    if set(variables) <= set(cell.reads):
        return f"update_{subject}"
    is_constructed = all(find_class_name(cell.assignments[name]) for name in variables)
    return f"{'compute' if cell.reads and cell.calls and not is_constructed else 'build'}_{subject}"


def _remove_accents(name: str) -> str:
    """Return `name` without its accents if that leaves only ASCII characters, as "café" gives "cafe".

    Otherwise return `name` in Unicode's NFKC form, to which Python converts every identifier.
    """
    letters = (letter for letter in unicodedata.normalize("NFKD", name) if not unicodedata.combining(letter))
    return text if (text := "".join(letters)).isascii() else unicodedata.normalize("NFKC", name)


def _remove_repeated_verb(name: str) -> str:
    """Return `name` without other forms of its verb: `plot_scatter_plots` gives `plot_scatter`."""
    verb, *words = name.split("_")
    verb_forms = {verb + ending for ending in ("s", "d", "ed", "ing", "ting")}
    words = [word for word in words[words[0] == verb :] if word not in verb_forms]
    return "_".join([verb, *(words or ["data"])])
