"""Runs one Airflow task instance: loads upstream state, calls the function, and stores its outputs."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypedDict

from nbdag.core.errors import NbdagError
from nbdag.core.partial_outputs import get_failed_call_locals
from nbdag.execute.mutation_detection import MutationDetector
from nbdag.export.airflow import state_transfer
from nbdag.export.airflow.library_settings import watch_library_settings
from nbdag.export.airflow.value_store import ValueStore
from nbdag.export.airflow.variables import LazyVariable, StoredVariables, TaskVariables
from nbdag.export.runtime.control_flow import get_chosen_tasks
from nbdag.serialization.digest_cache import thread_digest_cache

ITEMS_TASK_SUFFIX = ".items"  # This suffix marks the id of the Airflow task that lists a map's items.
Function = Callable[..., Any]
# A file that nbdag 0.1 exported states when a task runs as groups of terms. The task runs if each group has
# at least one true term. The term "TASK" is true if TASK ran, "not TASK" if TASK did not run, and "BRANCH
# chose TASK" if the branch task BRANCH chose TASK.
Requirements = Sequence[Sequence[str]]


@dataclass(frozen=True, slots=True)
class PipelineStep:
    """A decorated function of the DAG file."""

    name: str
    index: int
    function: Function
    outputs: Sequence[str] | None = None
    result: str | None = None
    is_setup: bool = False
    parent_count: int = 0
    needs: Requirements = ()
    # `edges` holds keyword arguments of `RunState.should_run`.
    edges: Mapping[str, Any] = field(default_factory=dict)
    when: Function | None = None
    branch_targets: Sequence[str] | None = None  # `branch_targets` is None unless the step is a branch.
    map: str | None = None  # `map` names the variable whose items are passed as the first argument.
    watched_packages: Sequence[str] = ()  # The settings of these packages do not reach later tasks.
    is_isolated: bool = False  # If true, later tasks may use the `watched_packages` that the step configures.

    @property
    def parameters(self) -> list[str]:
        names = _get_parameter_names(self.function)
        return names[1:] if self.map else names

    @property
    def reads(self) -> set[str]:
        return {
            *self.parameters,
            *(_get_parameter_names(self.when) if self.when else ()),
            *filter(None, [self.map]),
        }

    def map_outputs_to_names(self, value: Any) -> dict[str, Any]:
        """Map the output names to the parts of the function's return `value`."""
        names = [self.name] if self.outputs is None else self.outputs
        return dict(zip(names, value if len(names) > 1 else [value], strict=False))


class XComPayload(TypedDict, total=False):
    """The value that a task passes downstream through XCom.

    `settings` and `item` hold `ValueStore` digests. The field names are saved in Airflow's database, so they
    must not change.
    """

    variables: StoredVariables
    settings: str
    chose: list[str]
    library_settings: list[str]  # The task set these variables of `PipelineStep.watched_packages`.
    is_failed: bool  # If the task failed, `variables` holds its partial outputs.
    is_skipped: bool  # The task skipped itself, because its `when` condition is false.
    item_count: int  # The task that lists a map's items pushes `item_count`.
    item: tuple[int, str]  # `item` holds a map item's index and the digest of its result.


class TaskInstanceRunner:
    def __init__(
        self,
        step: PipelineStep,
        steps: Sequence[PipelineStep],
        value_store: ValueStore,
        parameters: Mapping[str, Any],
    ) -> None:
        self.step = step
        self.steps = steps
        self.value_store = value_store
        self.variables = TaskVariables(value_store)
        self.variables.bind_values(-1, parameters)
        self.completed_facts: set[str] = set()
        self.upstream_library_settings: dict[str, str] = {}
        self.library_settings: list[str] = []  # The step's function set these variables of libraries.
        self.mutation_detector: MutationDetector | None = None

    def load_upstream_state(self, payloads: Mapping[str, Sequence[XComPayload]]) -> None:
        """Load the state that the steps before `self.step` produced, in notebook order.

        The function of a setup step is called again in this process. For an upstream task, its stored
        variables are registered for loading on first read, and its changes to process settings are applied.
        `payloads` maps each upstream task's name to the XCom payloads that its instances pushed.
        """
        for step in self.steps[: self.step.index]:
            if step.is_setup:
                self.variables.bind_values(
                    step.index,
                    step.map_outputs_to_names(step.function(*self._load_variables(step.parameters))),
                )
            elif (step_payloads := payloads.get(step.name)) and not step_payloads[0].get("is_skipped"):
                self.completed_facts |= {
                    step.name,
                    *(f"{step.name} chose {target}" for target in step_payloads[0].get("chose", ())),
                }
                self.variables.register_stored(step_payloads[0].get("variables", {}))
                setting_names = step_payloads[0].get("library_settings", ())
                self.upstream_library_settings |= dict.fromkeys(setting_names, step.name)
                if "settings" in step_payloads[0]:
                    state_transfer.apply_settings(
                        self.value_store.load_values(step_payloads[0]["settings"])["settings"]
                    )
                if step.map and step.outputs is None and _is_map_complete(step, payloads):
                    self.variables.register_version(
                        step.name,
                        LazyVariable(step.index, partial(self._gather_map_results, step, step_payloads)),
                    )

    def should_run(self) -> bool:
        when = self.step.when
        are_requirements_met = all(
            any(
                (term.removeprefix("not ") in self.completed_facts) != term.startswith("not ")
                for term in group
            )
            for group in self.step.needs
        )
        return are_requirements_met and (not when or when(*self._load_variables(_get_parameter_names(when))))

    def run_step(self, downstream_ids: set[str]) -> XComPayload:
        """Call the step's function, and store the outputs that later steps read."""
        step = self.step
        value, mutated_names, changed_settings = self._call_function()
        self._check_mutation_ordering(mutated_names, downstream_ids)
        outputs = step.map_outputs_to_names(value)
        payload = XComPayload(variables=self._store_outputs(outputs, mutated_names))
        if self.library_settings and not step.is_isolated:
            payload["library_settings"] = self.library_settings
        if changed_settings:
            payload["settings"] = self.value_store.store_values({"settings": changed_settings})
        if step.branch_targets is not None:
            payload["chose"] = get_chosen_tasks(
                step.name, outputs[step.result] if step.result else value, step.branch_targets
            )
        return payload

    def store_partial_outputs(self, error: Exception) -> XComPayload:
        """Store what the step bound or mutated before it raised `error`, for tasks with a trigger rule."""
        variables = get_failed_call_locals(self.step.function, error)
        outputs = {name: variables[name] for name in self.step.outputs or () if name in variables}
        thread_digest_cache.clear()
        mutated_names = list(self.mutation_detector.detect_mutations()[0]) if self.mutation_detector else []
        return XComPayload(is_failed=True, variables=self._store_outputs(outputs, mutated_names))

    def _store_outputs(self, outputs: Mapping[str, Any], mutated_names: Sequence[str]) -> StoredVariables:
        later_reads = {name for later_step in self.steps[self.step.index + 1 :] for name in later_step.reads}
        return self.variables.store_outputs(self.step.index, outputs, mutated_names, later_reads)

    def store_map_items(self) -> list[str]:
        """Store each map item and return the digests.

        An empty map gets a placeholder item, because Airflow skips a task that is mapped over nothing.
        """
        items = self.variables[str(self.step.map)]
        is_mapping = isinstance(items, Mapping)
        digests = [
            self.value_store.store_values({"keyed": is_mapping, "key": key, "item": item})
            for key, item in (items.items() if is_mapping else enumerate(items))
        ]
        return digests or [self.value_store.store_values({"keyed": is_mapping})]

    def run_map_item(self, index: int, digest: str) -> XComPayload:
        entry = self.value_store.load_values(digest)
        if "item" in entry:
            entry["result"], mutated_names, changed_settings = self._call_function(entry.pop("item"))
            if mutated_names:
                raise NbdagError(
                    f"map items run in separate processes, so they cannot mutate `{mutated_names[0]}`."
                )
            has_drawn_random_numbers = any(group == "generators" for group, _ in changed_settings)
            if has_drawn_random_numbers and "seed" not in inspect.getsource(self.step.function):
                raise NbdagError("each item of this map would draw the same numbers. Seed each by its item.")
        return XComPayload(item=(index, self.value_store.store_values(entry)))

    def _load_variables(self, names: Sequence[str]) -> list[Any]:
        return [self.variables[name] for name in names]

    def _call_function(self, *item: object) -> tuple[Any, list[str], state_transfer.ProcessSettings]:
        """Return the function's value, the names of the mutated variables, and the changed settings."""
        arguments = self._load_variables(self.step.parameters)
        detector = self.mutation_detector = self.variables.create_mutation_detector()
        initial_settings = state_transfer.SettingsSnapshot(self.value_store.user_namespace["__name__"])
        with watch_library_settings(
            self.step.watched_packages, self.upstream_library_settings
        ) as setting_names:
            value = self.step.function(*item, *arguments)
        self.library_settings = setting_names
        thread_digest_cache.clear()
        return (
            value,
            list(detector.detect_mutations()[0]),
            initial_settings.capture_changes(),
        )

    def _gather_map_results(self, step: PipelineStep, payloads: Sequence[XComPayload]) -> dict[str, Any]:
        entries = [
            self.value_store.load_values(digest)
            for _, digest in sorted(payload["item"] for payload in payloads)
        ]
        results = {entry["key"]: entry["result"] for entry in entries if "result" in entry}
        return {step.name: results if entries[0]["keyed"] else list(results.values())}

    def _check_mutation_ordering(self, mutated_names: Sequence[str], downstream_ids: set[str]) -> None:
        """Raise `NbdagError` if a later step reads one of `mutated_names` and is not in `downstream_ids`.

        Airflow would not make that step wait for this step, so it would read the value without the mutation.
        """
        for name in mutated_names:
            for later_step in self.steps[self.step.index + 1 :]:
                if name in later_step.reads and later_step.name not in downstream_ids:
                    raise NbdagError(
                        f"{self.step.name!r} mutated `{name}`, but {later_step.name!r} reads it without "
                        f"waiting. Add deps={self.step.name} to that cell's header, and export again."
                    )
                if name in (later_step.outputs or ()):
                    break


def _is_map_complete(step: PipelineStep, payloads: Mapping[str, Sequence[XComPayload]]) -> bool:
    item_counts = (payload.get("item_count", 0) for payload in payloads[step.name + ITEMS_TASK_SUFFIX])
    return len(payloads[step.name]) >= max(item_counts, default=0)


def _get_parameter_names(function: Function) -> list[str]:
    return list(inspect.signature(function).parameters)
