"""Track which `VariableVersion` of each name is bound in the namespace. That version is called live."""

import builtins
from collections.abc import Callable, Iterable, Mapping

from nbdag.engine.state.engine_state import EngineState
from nbdag.engine.state.node_state import NodeResult, ReleasedValue, VariableVersion
from nbdag.engine.state.superseded_versions import release_superseded_versions
from nbdag.execute.namespace_diff import INTERNAL_NAME_PATTERN, UnboundValue
from nbdag.serialization.snapshot import Namespace

IPYTHON_SHELL_NAMES = frozenset({"In", "Out", "get_ipython", "exit", "quit", "open"})

type LazyValueProvider = Callable[[], Mapping[str, object]]


class VersionedNamespace:
    """Binds versions in the namespace.

    Files, settings and task results have versions too, but their names are not identifiers and are never
    bound.
    """

    def __init__(self, state: EngineState, user_namespace: Namespace | None) -> None:
        """`user_namespace` is None if the nodes are functions, whose values go in a private namespace."""
        self._state = state
        self.user_namespace = user_namespace
        self.namespace: Namespace = {} if user_namespace is None else user_namespace
        self.live_versions: dict[str, VariableVersion] = {}
        self.shell_values = {
            name: self.namespace[name] for name in IPYTHON_SHELL_NAMES & self.namespace.keys()
        }
        self._lazy_providers: dict[str, LazyValueProvider] = {}

    def register_lazy_values(self, providers: Mapping[str, LazyValueProvider]) -> None:
        self._lazy_providers.update(providers)

    def resolve_version(self, name: str, key: str) -> tuple[str | None, VariableVersion | None]:
        """Return the writer and the version of `name` that node `key` reads.

        A value that was bound outside any node, as by a widget's callback, becomes a new version.
        """
        writer, version = self._state.find_visible_version(name, key)
        if name in self._lazy_providers and not version and name not in self.namespace:
            for provided_name, provided_value in self._lazy_providers[name]().items():
                self.namespace.setdefault(provided_name, provided_value)
        value = self.namespace.get(name, UnboundValue)
        live = self.live_versions.get(name)
        if live is None and not version and value is self.shell_values.get(name, UnboundValue):
            return None, None
        if live is None or (live.value is not value and live.value is not ReleasedValue):
            replaces_version = live is version if writer else bool(value is not UnboundValue or live)
            if replaces_version:
                version = self.live_versions[name] = VariableVersion(value)
                self._state.replace_version(name, writer, version)
        return writer, version

    def bind_value(self, name: str, value: object) -> None:
        """Bind `name` to `value` without changing its live version.

        If `value` is `UnboundValue` or `ReleasedValue`, unbind `name` instead.
        """
        if value is UnboundValue or value is ReleasedValue:
            self.namespace.pop(name, None)
        else:
            self.namespace[name] = value

    def install_version(self, name: str, version: VariableVersion | None) -> None:
        value = version.value if version else UnboundValue
        self.bind_value(name, value)
        if version and (value is not ReleasedValue or version.load_value):
            self.live_versions[name] = version
        else:
            self.live_versions.pop(name, None)

    def publish_versions(self, result: NodeResult, previous_result: NodeResult | None) -> None:
        """Record the versions of `result`, whose values are already in the namespace, as live.

        The names that `previous_result` bound and `result` does not are passed to `withdraw_versions`.
        """
        for name, version in result.versions.items():
            if name.isidentifier():
                self.live_versions[name] = version
                if not (version.is_mutation or version.is_pending):
                    release_superseded_versions(
                        self._state, self.namespace, self.user_namespace, name, result
                    )
        if previous_result:
            self.withdraw_versions(previous_result, previous_result.versions.keys() - result.versions.keys())

    def withdraw_versions(self, result: NodeResult, names: Iterable[str]) -> None:
        """Rebind each of `names` that still holds its version from `result`, which is being discarded.

        The name gets the version from the last node in the notebook that has bound it, or is unbound if there
        is no such version.
        """
        for name in names:
            version = result.versions[name]
            is_live = self.live_versions.get(name) is version
            if is_live and self.namespace.get(name, UnboundValue) is version.value:
                self.install_version(name, self._state.find_visible_version(name, None)[1])

    def untrack_versions(self, result: NodeResult) -> None:
        """Stop tracking the live versions of `result`, whose cell was deleted.

        A name that another node has bound gets that node's version. Any other name keeps its value in the
        namespace, as it does in Jupyter.
        """
        for name, version in result.versions.items():
            if self.live_versions.get(name) is version:
                replacement = self._state.find_visible_version(name, None)[1]
                if replacement and replacement.value is not ReleasedValue:
                    self.install_version(name, replacement)
                else:
                    del self.live_versions[name]

    def install_versions_at(self, names: Iterable[str], key: str | None) -> None:
        """Give each of `names` its version after node `key`, or at the end of the notebook for None."""
        results = self._state.node_results
        node_versions = results[key].versions if key in results else {}
        for name in filter(str.isidentifier, names):
            version = node_versions.get(name) or self._state.find_visible_version(name, key)[1]
            if version and version is not self.live_versions.get(name) and version.value is not ReleasedValue:
                self.install_version(name, version)

    def list_visible_names(self, key: str) -> list[str]:
        """Return every name that node `key` could read."""
        graph = self._state.graph
        predecessors = graph.execution_order[: graph.index_by_key[key]]
        written_names = (name for predecessor in predecessors for name in graph.get_writes(predecessor))
        names = {
            name
            for name in (*self.namespace, *written_names)
            if isinstance(name, str) and name.isidentifier()
        }
        return sorted(
            name for name in names - IPYTHON_SHELL_NAMES if not INTERNAL_NAME_PATTERN.fullmatch(name)
        )

    def can_bind_result(self, task: str) -> bool:
        """Return whether the result of `task` can be bound to the task's name without hiding a value."""
        graph = self._state.graph
        name = graph.nodes[task].result_variable
        if self.user_namespace is not None and is_builtin_name(name):
            return False
        if name in graph.nodes[task].def_use.writes or any(map(task.__ne__, graph.iter_writers(name))):
            return False
        external_version = self._state.external_versions.get(name)
        if external_version and external_version.value is not UnboundValue:
            return False
        return name in self.live_versions or name not in self.namespace


def is_builtin_name(name: str) -> bool:
    return hasattr(builtins, name) or name in IPYTHON_SHELL_NAMES or name == "display"
