"""Select the outdated nodes that must precede a task although no edge leads from them to that task."""

import ast
from weakref import WeakKeyDictionary

from nbdag.core.reasons.observation import (
    AssignedLibraryAttribute,
    CalledConfigurationFunction,
    UnrestorableEffect,
)
from nbdag.engine.state.engine_state import EngineState

_has_effect_by_tree: WeakKeyDictionary[ast.Module, bool] = WeakKeyDictionary()


def is_implicit_dependency(state: EngineState, key: str) -> bool:
    """Return whether node `key` may change the directory, the environment, an option or a random state."""
    if not state.writes_setting(key):
        return (
            _has_configured_library(state, key)
            if state.graph.nodes[key].is_task
            else is_setup_cell(state, key)
        )
    from nbdag.analysis.setup_effects import draws_figure

    # A cell that draws a figure is recorded as changing settings, because importing a plotting library
    # changes some. A task that needs those settings imports the library itself, so such a cell is a
    # dependency only if it also changes a random state, or if its source may change the state of a module or
    # of the shell.
    tree = _get_tree(state, key)
    return not (tree and draws_figure(tree)) or state.writes_random_state(key) or is_setup_cell(state, key)


def is_setup_cell(state: EngineState, key: str) -> bool:
    """Return whether the source of node `key` may change the state of a module or of the shell."""
    if state.graph.nodes[key].def_use.is_arithmetic and not state.graph.nodes[key].def_use.configured_names:
        return False
    from nbdag.analysis.setup_effects import find_definition_in_cell, has_setup_effect

    def find_definition(name: str) -> ast.stmt | None:
        for writer in (key, *state.graph.iter_writers(name, key)):
            def_use = state.graph.nodes[writer].def_use
            if name in def_use.writes and (writer_tree := _get_tree(state, writer)):
                return find_definition_in_cell(writer_tree, name)
        return None

    if not (tree := _get_tree(state, key)):
        return False
    if tree not in _has_effect_by_tree:
        _has_effect_by_tree[tree] = has_setup_effect(tree, find_definition)
    return _has_effect_by_tree[tree]


def _has_configured_library(state: EngineState, key: str) -> bool:
    """Return whether the task `key` certainly changed the state of a library when it last ran."""
    if not ((result := state.node_results.get(key)) and (record := result.record)):
        return False
    match record.uncacheable_reason:
        case UnrestorableEffect(CalledConfigurationFunction() | AssignedLibraryAttribute()) as reason:
            # A suspected but unproven change is also listed in `record.external_effects`.
            return reason not in record.external_effects
    return False


def _get_tree(state: EngineState, key: str) -> ast.Module | None:
    return getattr(state.bodies[key], "tree", None)  # only a Python cell has a syntax tree
