"""Implements branches, `when=` conditions, trigger rules and maps for exported code."""

import traceback
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

from nbdag.core.partial_outputs import get_failed_call_locals
from nbdag.core.trigger_rules import evaluate_trigger_rule


def map_over(function: Callable[[Any], Any], items: Any) -> Any:
    """Apply `function` to `items`. Return a dict for a mapping, and else a list."""
    if isinstance(items, Mapping):
        return {key: function(item) for key, item in items.items()}
    return [function(item) for item in items]


def get_chosen_tasks(branch: str, result: Any, targets: Collection[str]) -> list[str]:
    """Return the tasks that the `result` of `branch` chooses among `targets`."""
    if result is None:
        return []
    chosen_tasks = [result] if isinstance(result, str) else list(result)
    for name in chosen_tasks:
        if name not in targets:
            raise ValueError(
                f"branch {branch!r} chose {name!r}, which is not in {sorted(targets)}"
            )
    return chosen_tasks


class RunState:
    """Decides which tasks run, as nbdag does. An unrecorded task has succeeded."""

    def __init__(self) -> None:
        # A task's state is "run", "skip", "block" or "fail".
        self.states: dict[str, str] = {}
        self.deps: dict[str, Sequence[str]] = {}
        self.parents: dict[str, list[str]] = {}
        self.plain_cells: set[str] = set()
        self.choices: dict[str, list[str]] = {}
        self.skipping_branches: dict[str, set[str]] = {}
        self.errors: dict[str, Exception] = {}
        # Each pair holds a failed task, and a variable that the task had bound.
        self.partial_outputs: set[tuple[str, str]] = set()

    def should_run(
        self,
        task: str,
        deps: Sequence[str] = (),
        reads: Mapping[str, Sequence[str]] | None = None,
        optional: Collection[str] = (),
        rule: str | None = None,
        plain: bool = False,
        when: Callable[[], object] = lambda: True,
    ) -> bool:
        """Decide and record whether `task` runs.

        `reads` maps the variables that `task` reads to their writers, nearest first.
        `task` can run without the variables in `optional`.
        """
        writers = {
            name: self.list_reaching_writers(name, tasks)
            for name, tasks in (reads or {}).items()
        }
        self.deps[task] = deps
        self.parents[task] = list(dict.fromkeys(chain(deps, *writers.values())))
        if plain:
            self.plain_cells.add(task)
        declared_ancestors = find_reachable([task], self.deps)
        for branch in deps:
            if branch in self.choices and declared_ancestors.isdisjoint(
                self.choices[branch]
            ):
                self.states[task], self.skipping_branches[task] = "skip", {branch}
                return False
        self.states[task] = (
            self.apply_rule(task, rule)
            if rule
            else self.apply_defaults(task, writers, optional)
        )
        if self.states[task] == "run" and not when():
            self.states[task] = "skip"
        return self.states[task] == "run"

    def record_choice(self, branch: str, result: Any, targets: Sequence[str]) -> None:
        self.choices[branch] = get_chosen_tasks(branch, result, targets)

    def get_state(self, task: str) -> str:
        return self.states.get(task, "run")

    def list_reaching_writers(self, name: str, writers: Sequence[str]) -> list[str]:
        """Return `writers` up to the first that bound the variable `name`."""
        has_bound = [
            self.get_state(task) == "run" or (task, name) in self.partial_outputs
            for task in writers
        ]
        return list(writers[: [*has_bound, True].index(True) + 1])

    def apply_defaults(
        self, task: str, writers: Mapping[str, list[str]], optional: Collection[str]
    ) -> str:
        """Return the state of `task`, which has no trigger rule."""
        if any(
            self.get_state(parent) in ("fail", "block") for parent in self.parents[task]
        ):
            return "block"
        skipped = [
            parent for parent in self.parents[task] if self.get_state(parent) == "skip"
        ]
        other_parents = chain(
            (parent for parent in self.deps[task] if parent not in skipped),
            *(tasks for tasks in writers.values() if tasks[0] not in skipped),
        )
        ancestors = {task} | find_reachable(other_parents, self.parents)
        for parent in skipped:
            branches = self.skipping_branches.get(parent, set())
            is_join = any(
                ancestors.intersection(self.choices[branch]) for branch in branches
            )
            lacks_variable = any(
                name not in optional and parent in tasks and tasks[-1] in skipped
                for name, tasks in writers.items()
            )
            if lacks_variable or (parent in self.deps[task] and not is_join):
                self.skipping_branches[task] = branches
                return "skip"
        return "run"

    def apply_rule(self, task: str, rule: str) -> str:
        """Return the state of `task` under `rule`, which ignores plain cells."""
        edges = {key: self.parents[key] for key in (task, *self.plain_cells)}
        states = Counter(
            map(self.get_state, find_reachable([task], edges) - edges.keys())
        )
        return evaluate_trigger_rule(
            rule, states["run"], states["fail"], states["block"], states["skip"]
        )

    @contextmanager
    def catch_failure(self, task: str) -> Iterator[None]:
        """Record a failure of `task` and continue, for the later trigger rules."""
        try:
            yield
        except Exception as error:  # noqa: BLE001
            self.states[task], self.errors[task] = "fail", error
            traceback.print_exc()

    def recover_output(
        self, task: str, function: Callable[..., Any], name: str, value: Any
    ) -> Any:
        """Return what `task` bound to `name` before it failed, or else `value`."""
        variables = (
            get_failed_call_locals(function, self.errors[task])
            if task in self.errors
            else {}
        )
        if variables.get(name, value) is not value:
            self.partial_outputs.add((task, name))
        return variables.get(name, value)

    def exit_if_failed(self) -> None:
        if tasks := [
            task for task, state in self.states.items() if state in ("fail", "block")
        ]:
            raise SystemExit(f"failed or blocked: {', '.join(tasks)}")


def find_reachable(
    roots: Iterable[str], edges: Mapping[str, Sequence[str]]
) -> set[str]:
    reached = set(roots)
    pending = list(reached)
    while pending:
        unvisited = set(edges.get(pending.pop(), ())) - reached
        reached |= unvisited
        pending += unvisited
    return reached
