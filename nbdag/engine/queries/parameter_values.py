"""Read the parameters' values as tasks receive them, although later nodes may rebind their names."""

from collections.abc import Collection

from nbdag.engine.state.engine_state import EngineState


def get_parameter_values(state: EngineState, names: Collection[str] | None) -> dict[str, object]:
    """Return the values that plain cells bound to the parameter `names`.

    The cells are read in notebook order, and reading stops at the first task below a cell that bound one of
    `names`. If `names` is None, return the values that no node bound, which are the parameters of a `Dag`.
    """
    if names is None:
        return {name: version.value for name, version in state.external_versions.items()}
    values: dict[str, object] = {}
    for key in state.graph.notebook_order:
        if state.graph.nodes[key].is_task:
            if values:
                break
        elif result := state.node_results.get(key):
            values |= {name: result.versions[name].value for name in names if name in result.versions}
    return values
