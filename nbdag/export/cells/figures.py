"""Recognizes the code that draws figures, and replaces the code that shows them by code that saves them."""

import ast
from collections.abc import Mapping

from nbdag.analysis import name_patterns
from nbdag.analysis.attribute_paths import get_attribute_path, get_callee_name
from nbdag.export.cells.block import analyze_statements, collect_names
from nbdag.export.cells.kernel_rewrites import IMAGE_CLASSES, walk_top_level
from nbdag.export.source_editing import apply_edits, build_replacement
from nbdag.integrations import _export_names as library_names


def has_plotting_call(tree: ast.AST) -> bool:
    """Return whether `tree` appears to draw a figure.

    A call that only configures a plotting library, such as `plt.style.use(...)`, does not count.
    """
    return any(is_plotting_call(node) for node in ast.walk(tree) if isinstance(node, ast.Call))


def is_plotting_call(call: ast.Call) -> bool:
    if not (path := get_attribute_path(call)):
        return False
    if path == ("save_figures",) or library_names.IMPLICIT_PLOT.matches(path[-1]):
        return True
    return (
        name_patterns.PLOTTING.matches(".".join(path))
        and not name_patterns.PROBABLE_LIBRARY_SETTER.matches(path[-1])
        and not any(map(library_names.NON_DRAWING_MEMBER.matches, path[1:]))
    )


class FigureTracker:
    """Tracks, in notebook order, the variables that hold a figure or its axes."""

    def __init__(self, import_paths: Mapping[str, str]) -> None:
        """`import_paths` maps each name that the notebook imports to its dotted name."""
        self.import_paths = import_paths
        self.pyplot_aliases = {
            name for name, path in import_paths.items() if path in library_names.PYPLOT_MODULES
        }
        self.image_classes = {
            name for name in IMAGE_CLASSES if import_paths.get(name, "").startswith("IPython.")
        }
        self.figure_variables: set[str] = set()
        self.drawing_variables: set[str] = set()  # These variables hold a figure or axes.
        # `figure_sources` maps each variable that holds a figure or axes to a Python expression for the
        # figure, as in `{"fig": "fig", "ax": "ax.figure"}`.
        self.figure_sources: dict[str, str] = {}

    def record_bindings(self, tree: ast.Module) -> None:
        for node in walk_top_level(tree):
            if isinstance(node, ast.Assign):
                names = [
                    child.id
                    for child in walk_top_level(node.targets[0])
                    if isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store)
                ]
                callee_name = get_callee_name(node.value) if isinstance(node.value, ast.Call) else ""
                self.figure_variables.difference_update(names)
                self.drawing_variables.difference_update(names)
                if library_names.DRAWING_SURFACE_FACTORY.matches(callee_name):
                    self.drawing_variables.update(names)
                if library_names.FIGURE_FACTORY.matches(callee_name) and self._is_pyplot_call(
                    node.value, callee_name
                ):
                    self.figure_variables.update(names[:1])
                self.figure_sources = {
                    name: source
                    for name, source in self.figure_sources.items()
                    if name not in names and source not in names
                } | self._find_figure_sources(node)
            elif isinstance(node, ast.For | ast.withitem | ast.Delete):
                rebound_names = collect_names(node, ast.Store) | collect_names(node, ast.Del)
                self.figure_sources = {
                    name: source
                    for name, source in self.figure_sources.items()
                    if rebound_names.isdisjoint((name, source))
                }

    def _find_figure_sources(self, assignment: ast.Assign) -> dict[str, str]:
        """Return the entries of `figure_sources` for the variables that `assignment` binds."""
        match assignment.targets[0], assignment.value:
            case ast.Name(id=figure), call if self._is_pyplot_call(call, "figure", "gcf"):
                return {figure: figure}
            case ast.Name(id=axes), call if self._is_pyplot_call(call, "axes", "gca", "subplot"):
                return {axes: f"{axes}.figure"}
            case ast.Name(id=axes), ast.Call(func=ast.Attribute(ast.Name(id=owner), method)) if (
                owner in self.figure_sources and library_names.AXES_FACTORY_METHOD.matches(method)
            ):
                return {axes: f"{axes}.figure"}
            case ast.Tuple(elts=[ast.Name(id=figure), axes_target]), call if self._is_pyplot_call(
                call, "subplots"
            ):
                return dict.fromkeys([figure, *collect_names(axes_target, ast.Store)], figure)
        return {}

    def list_continued_variables(self, tree: ast.Module) -> list[str]:
        """Return the figure and axes variables of earlier cells on which `tree` draws."""
        used_names: set[str] = set()
        for node in walk_top_level(tree):
            if isinstance(node, ast.Call) and not get_callee_name(node).startswith(("get", "savefig")):
                used_names.update(get_attribute_path(node)[:1])
                used_names.update(*(collect_names(item.value) for item in node.keywords if item.arg == "ax"))
        return [
            name
            for name in analyze_statements(*tree.body).reads
            if name in used_names & self.figure_sources.keys()
        ]

    def continues_figure(self, previous_tree: ast.Module, tree: ast.Module) -> bool:
        """Return whether `tree` only draws on a figure that `previous_tree` creates.

        The two cells can then be merged into one. The result is False if `tree` draws on pyplot's current
        figure, as `plt.plot(x)` does: Jupyter closes that figure after each cell, so the call starts a new
        one. The result is also False if `tree` ends in a variable, such as `fig`, which shows the figure
        again.
        """
        variables = self.list_continued_variables(tree)
        calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call) and is_plotting_call(node))
        assignments = (node for node in tree.body if isinstance(node, ast.Assign))
        receivers = set(variables).union(*map(self._find_figure_sources, assignments))
        return (
            bool(variables)
            and not any(isinstance(getattr(node, "value", None), ast.Name) for node in tree.body[-1:])
            and collect_names(previous_tree, ast.Store).issuperset(variables)
            and all(
                get_attribute_path(call)[0] in receivers or any(item.arg == "ax" for item in call.keywords)
                for call in calls
            )
        )

    def is_drawing(self, statement: ast.stmt) -> bool:
        """Return whether `statement` is a drawing call, such as `ax.plot(x)`, whose value is not data."""
        expression = getattr(statement, "value", None)
        if not isinstance(expression, ast.Call) or not (path := get_attribute_path(expression)):
            return False
        if path[0] in self.drawing_variables:
            return not path[-1].startswith("get")
        dotted_name = ".".join([self.import_paths.get(path[0], path[0]), *path[1:]])
        return library_names.DRAWING_CALL.matches(dotted_name) and is_plotting_call(expression)

    def is_notebook_only(self, tree: ast.Module) -> bool:
        """Return whether `tree` only shows an image file, or only opens, shows or closes an empty figure."""
        return all(
            self._is_static_image_display(node)
            or self._is_pyplot_call(getattr(node, "value", None), "close", "figure", "show")
            for node in tree.body
        ) and all(isinstance(node, ast.Expr) for node in tree.body)

    def remove_notebook_only_statements(self, code: str) -> str:
        """Return `code` without the statements that do nothing outside a notebook."""
        if self.is_notebook_only(tree := ast.parse(code)):
            return ""
        statements = filter(self._is_static_image_display, tree.body)
        return apply_edits(code, [build_replacement(node, "") for node in statements])

    def replace_figure_show_calls(self, code: str) -> str:
        """Replace `plt.show()`, `figure.show()` and a final `figure` in `code` by `save_figures`."""
        tree = ast.parse(code)
        self.record_bindings(tree)
        edits = []
        for node in ast.walk(tree):
            match node:
                case ast.Call() if self._is_pyplot_call(node, "show"):
                    edits.append(build_replacement(node, "save_figures()"))
                case ast.Call(func=ast.Attribute(ast.Name(id=name), "show")) if name in self.figure_variables:
                    edits.append(build_replacement(node, f"save_figures({name})"))
        match tree.body:
            case [*_, ast.Expr(value=ast.Name(id=name)) as last] if name in self.figure_variables:
                edits.append(build_replacement(last, f"save_figures({name})"))
        return apply_edits(code, edits)

    def _is_static_image_display(self, statement: ast.stmt) -> bool:
        match statement:
            case ast.Expr(value=ast.Call(func=ast.Name(id=name)) as call):
                return name in self.image_classes and collect_names(call) == {name}
        return False

    def _is_pyplot_call(self, node: ast.AST | None, *function_names: str) -> bool:
        match node:
            case ast.Call(func=ast.Attribute(ast.Name(id=name), attribute)):
                return name in self.pyplot_aliases and attribute in function_names
        return False
