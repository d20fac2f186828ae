"""Injects parameter values into a notebook as a plain node that assigns them."""

from collections.abc import Mapping
from types import MappingProxyType

from nbdag.core.def_use import DefUse
from nbdag.core.node import Node
from nbdag.engine.engine import Engine
from nbdag.execute.body import NoResult
from nbdag.execute.output_capture import OutputDisplay
from nbdag.observe.context import CodeUnit
from nbdag.serialization.snapshot import Namespace


class _ParameterBody:
    """A node body that assigns `values` in the namespace."""

    source_text = ""
    digest = "parameters"
    is_arithmetic = True
    may_display = False
    function = None
    parameter_defaults: Mapping[str, object] = MappingProxyType({})

    def __init__(self, values: Mapping[str, object]) -> None:
        self.values = values

    def get_code_object(self) -> None:
        return None

    def get_implicit_inputs(self) -> Mapping[str, object]:
        return {}

    def get_code_units(self, namespace: Namespace) -> list[CodeUnit]:
        return []

    def to_picklable(self) -> _ParameterBody:
        return self

    async def run(self, namespace: Namespace, display: OutputDisplay) -> object:
        namespace.update(self.values)
        return NoResult


def inject_parameters(engine: Engine, values: Mapping[str, object], after: str | None) -> None:
    """Insert a node that assigns `values` below the node `after`, or at the top if `after` is None."""
    key = f"#parameters after {after}"
    graph = engine.graph
    node = Node(
        key,
        DefUse(writes=tuple(values), definite_writes=dict.fromkeys(values, 0)),
        "parameters",
        is_task=False,
    )
    entries = [
        (graph.nodes[other_key], engine.get_body(other_key))
        for other_key in graph.notebook_order
        if other_key != key
    ]
    index = [entry[0].key for entry in entries].index(after) + 1 if after else 0
    engine.set_nodes([*entries[:index], (node, _ParameterBody(values)), *entries[index:]])
