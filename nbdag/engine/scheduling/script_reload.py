"""Reload the body of a `script=` task when its file has changed."""

from nbdag.analysis.cell_parser import replace_def_use
from nbdag.core.events import GraphChanged
from nbdag.engine.state.engine_state import EngineState
from nbdag.execute.script_body import ScriptBody


def reload_script_if_changed(state: EngineState, key: str) -> None:
    body = state.bodies[key]
    if isinstance(body, ScriptBody) and body.is_outdated():
        reloaded_body = ScriptBody(body.path, body.is_map_item)
        node = replace_def_use(state.graph.nodes[key], reloaded_body.def_use)
        state.graph.put_node(node)
        state.register_body(node, reloaded_body)
        state.refresh_statuses([key])
        state.emit_event(GraphChanged())
