"""Poll each external resource once, however many tasks depend on it."""

from collections.abc import Callable, Hashable, Mapping

from msgspec import Struct, field


class _PolledResource(Struct):
    read_signature: Callable[[], object]
    signature: object = None  # The value None makes the first poll report every subscribed task.
    task_keys: dict[str, None] = field(default_factory=dict)


class SharedPoller:
    def __init__(self) -> None:
        self._resources: dict[Hashable, _PolledResource] = {}
        self._resource_keys_by_task: dict[str, list[Hashable]] = {}

    def subscribe_task(self, task_key: str, readers: Mapping[Hashable, Callable[[], object]]) -> None:
        """Subscribe `task_key` to the resources in `readers`.

        `readers` maps each resource's key to a function that returns the resource's signature. Tasks that
        pass an equal key share the first task's function, so their functions must be interchangeable.
        """
        self._resource_keys_by_task[task_key] = list(readers)
        for resource_key, read_signature in readers.items():
            resource = self._resources.setdefault(resource_key, _PolledResource(read_signature))
            resource.task_keys[task_key] = None

    def unsubscribe_task(self, task_key: str) -> None:
        for resource_key in self._resource_keys_by_task.pop(task_key):
            task_keys = self._resources[resource_key].task_keys
            del task_keys[task_key]
            if not task_keys:
                del self._resources[resource_key]

    def poll_affected_tasks(self) -> list[str]:
        """Return the keys of the tasks with a resource whose signature changed since the previous call."""
        affected_keys: list[str] = []
        for resource in self._resources.values():
            if (signature := resource.read_signature()) != resource.signature:
                resource.signature = signature
                affected_keys += resource.task_keys
        return affected_keys
