"""Registers the functions of an exported file as the tasks of an Airflow DAG.

Existing exports use `Pipeline`, so its methods and their keywords must not change.
"""

import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from datetime import timedelta
from functools import partial
from inspect import getdoc
from pathlib import Path
from types import FunctionType
from typing import Any

import cloudpickle
from airflow.providers.standard.operators.python import BranchPythonOperator, PythonOperator
from airflow.sdk import DAG, get_current_context
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from nbdag.core.errors import NbdagError
from nbdag.export.airflow import state_transfer
from nbdag.export.airflow.logging_state import isolate_logging
from nbdag.export.airflow.task_instance import (
    ITEMS_TASK_SUFFIX,
    Function,
    PipelineStep,
    Requirements,
    TaskInstanceRunner,
    XComPayload,
)
from nbdag.export.airflow.value_store import ValueStore, remove_old_runs
from nbdag.export.runtime.control_flow import RunState
from nbdag.observe.observers.random_state import detect_earlier_seeding
from nbdag.schedule import dates
from nbdag.schedule.cron import CronSchedule
from nbdag.store.directories import get_cache_directory, hash_to_filename

XCOM_KEY = "nbdag"
GATE_TASK_SUFFIX = ".gate"  # This suffix marks the id of the Airflow task that evaluates a trigger rule.


class Pipeline:
    def __init__(
        self, dag: DAG, folder: Path, keep: timedelta = timedelta(days=7), watch: Sequence[str] = ()
    ) -> None:
        """`folder` is the working directory of the tasks.

        The values that pass between a run's tasks stay on disk for the duration `keep`, so that the user can
        rerun one task of that run with Airflow's "Clear" action.

        `watch` names the packages whose settings cannot pass between tasks. A task fails if it uses one that
        an upstream task configured.
        """
        self.dag = dag
        self.directory = folder
        self.retention_period = keep
        self.watched_packages = watch
        self.steps: list[PipelineStep] = []
        caller = sys._getframe(1)
        self.user_namespace = caller.f_globals
        self.definitions = {
            name: value
            for name, value in self.user_namespace.items()
            if isinstance(value, type | FunctionType) and value.__module__ == self.user_namespace["__name__"]
        }
        detect_earlier_seeding(caller.f_code.co_names)
        # Capture the states of the seeded random generators now, while the DAG file is imported, because
        # Airflow may draw from those generators before a task starts.
        self.seeded_random_states = state_transfer.capture_seeded_random_states()

    def setup(self, name: str | None = None, **output_options: Any) -> Callable[[Function], Function]:
        """Register the function of a setup cell: a plain cell that gives the same result in every process.

        The function does not become an Airflow task. Every later task calls it in that task's own process.
        """

        def decorate(function: Function) -> Function:
            self.steps.append(
                PipelineStep(
                    name or function.__name__, len(self.steps), function, **output_options, is_setup=True
                )
            )
            return function

        return decorate

    def task(
        self,
        name: str | None = None,
        *,
        outputs: Sequence[str] | None = None,
        result: str | None = None,
        after: Sequence[str] = (),
        deps: Sequence[str] = (),
        reads: Mapping[str, Sequence[str]] | None = None,
        optional: Sequence[str] = (),
        plain: bool = False,
        rule: str | None = None,
        gate: bool = False,
        needs: Requirements = (),
        when: Function | None = None,
        branch: Sequence[str] | None = None,
        map: str | None = None,
        isolated: bool = False,
        **arguments: Any,
    ) -> Callable[[Function], Function]:
        """Register a function as an Airflow task downstream of `after`. `arguments` go to its operator.

        `deps`, `reads`, `optional`, `plain` and `rule` go to `RunState.should_run`, which decides whether the
        task runs, is skipped, or is blocked by a failure. With `gate`, a separate operator waits for `after`
        and makes that decision. Files that nbdag 0.1 exported pass `needs` instead of those five arguments.

        With `isolated`, a later task does not fail for using a package in `watch` that this task configured.
        """

        def decorate(function: Function) -> Function:
            step = PipelineStep(
                name=name or function.__name__,
                index=len(self.steps),
                function=function,
                outputs=outputs,
                result=result,
                parent_count=len(after),
                needs=needs,
                edges={"deps": deps, "reads": reads, "optional": optional, "plain": plain, "rule": rule},
                when=when,
                branch_targets=branch,
                map=map,
                watched_packages=self.watched_packages,
                is_isolated=isolated,
            )
            self.steps.append(step)
            upstream = [self.dag.get_task(parent) for parent in after]
            # Airflow's trigger rule `always` waits for no parent. nbdag's rule `always` waits for all
            # parents, as Airflow's `all_done` does.
            if arguments.get("trigger_rule") == "always":
                arguments["trigger_rule"] = "all_done"
            operator_arguments = {"dag": self.dag, "doc_md": getdoc(function), **arguments}
            self._add_operator(step, operator_arguments).set_upstream(
                self._add_gate_operator(step, upstream) if gate else upstream
            )
            return function

        return decorate

    def _add_gate_operator(self, step: PipelineStep, upstream: list[Any]) -> Any:
        """Add the gate of `step`: an operator that waits for `upstream` and decides whether `step` runs.

        If the gate succeeds, `step` runs. If the gate is skipped, so is `step`. If the gate fails, `step`
        gets the state `upstream_failed`.
        """
        operator = PythonOperator(
            task_id=step.name + GATE_TASK_SUFFIX,
            python_callable=lambda: self._check_triggered(step, self._pull_upstream_payloads(step)),
            trigger_rule="all_done",
            retries=0,
            dag=self.dag,
        )
        operator.set_upstream(upstream)
        return operator

    def _check_triggered(self, step: PipelineStep, payloads: Mapping[str, list[XComPayload]]) -> None:
        """Raise the exception that skips or fails the operator unless the engine would run `step`."""
        run_state = RunState()
        for earlier in self.steps[: step.index]:
            if earlier.is_setup:
                run_state.should_run(earlier.name, plain=True)
            elif earlier.name in payloads and run_state.should_run(earlier.name, **earlier.edges):
                _record_outcome(run_state, earlier, payloads)
        if not run_state.should_run(step.name, **step.edges):
            if run_state.get_state(step.name) == "block":
                raise AirflowFailException(f"{step.name!r} is blocked, because a task that it needs failed")
            raise AirflowSkipException("a branch, a trigger rule or a skipped task excludes this task")

    def _pull_upstream_payloads(self, step: PipelineStep) -> dict[str, list[XComPayload]]:
        upstream_ids = self.dag.get_task(step.name).get_flat_relative_ids(upstream=True)
        return {name: _pull_xcom_payloads(get_current_context()["ti"], name) for name in upstream_ids}

    def _add_operator(self, step: PipelineStep, arguments: dict[str, Any]) -> Any:
        """Add the operators of `step`, and return the operator that must wait for the parents of `step`."""
        if not step.map:
            operator = PythonOperator if step.branch_targets is None else BranchPythonOperator
            return operator(task_id=step.name, python_callable=lambda: self._run_step(step), **arguments)
        items_operator = PythonOperator(
            task_id=step.name + ITEMS_TASK_SUFFIX,
            python_callable=lambda: self._list_map_items(step),
            dag=self.dag,
            trigger_rule=arguments.pop("trigger_rule", "all_success"),
        )
        run_item = partial(self._run_map_item, step)
        PythonOperator.partial(
            task_id=step.name, python_callable=lambda *item: run_item(*item), **arguments
        ).expand(op_args=items_operator.output)
        return items_operator

    def _run_step(self, step: PipelineStep) -> list[str] | None:
        task = self.dag.get_task(step.name)
        with self._open_task_runner(step) as runner:
            _skip_unless_runnable(runner)
            try:
                payload = runner.run_step(task.get_flat_relative_ids(upstream=False))
            except Exception as error:
                if any(later_step.edges.get("rule") for later_step in self.steps[step.index + 1 :]):
                    # The error for an unpicklable output must not replace `error`.
                    with suppress(NbdagError):
                        get_current_context()["ti"].xcom_push(XCOM_KEY, runner.store_partial_outputs(error))
                raise
        get_current_context()["ti"].xcom_push(XCOM_KEY, payload)
        if step.branch_targets is None:
            return None
        # Airflow immediately skips each child task whose id this method does not return. The result therefore
        # omits only `skipped_targets`, and keeps the children that only read the branch's outputs. The result
        # also keeps an unchosen target that has other parents: if Airflow skipped that target at once, the
        # target's children could start before those parents have ended. Such a target skips itself later, in
        # `_check_triggered`.
        skipped_targets = {
            later_step.name
            for later_step in self.steps[step.index + 1 :]
            if later_step.name in step.branch_targets and later_step.name not in payload["chose"]
            if later_step.parent_count == 1 or not later_step.edges["deps"]
        }
        return sorted(
            child for child in task.downstream_task_ids if child.partition(".")[0] not in skipped_targets
        )

    def _list_map_items(self, step: PipelineStep) -> list[list[object]]:
        with self._open_task_runner(step) as runner:
            _skip_unless_runnable(runner)
            digests = runner.store_map_items()
        get_current_context()["ti"].xcom_push(XCOM_KEY, XComPayload(item_count=len(digests)))
        return [[index, digest] for index, digest in enumerate(digests)]

    def _run_map_item(self, step: PipelineStep, index: int, digest: str) -> None:
        with self._open_task_runner(step) as runner:
            payload = runner.run_map_item(index, digest)
        get_current_context()["ti"].xcom_push(XCOM_KEY, payload)

    @contextmanager
    def _open_task_runner(self, step: PipelineStep) -> Iterator[TaskInstanceRunner]:
        context = get_current_context()
        runs_directory = Path(get_cache_directory(), "airflow", self.dag.dag_id)
        payloads = self._pull_upstream_payloads(step)
        self._check_triggered(step, payloads)
        if not payloads:
            remove_old_runs(runs_directory, self.retention_period.total_seconds())
        # A class that a task's function defines does not exist in the next task's process, so cloudpickle
        # must store the class's code instead of its name.
        cloudpickle.register_pickle_by_value(sys.modules[self.user_namespace["__name__"]])
        value_store = ValueStore(
            runs_directory / hash_to_filename(context["run_id"]), self.user_namespace, self.definitions
        )
        runner = TaskInstanceRunner(
            step,
            self.steps,
            value_store,
            self._get_schedule_dates(context) | deepcopy(dict(context["params"])),
        )
        with state_transfer.preserve_process_state(), isolate_logging():
            os.chdir(self.directory)
            state_transfer.apply_settings(self.seeded_random_states)
            runner.load_upstream_state(payloads)
            yield runner

    def _get_schedule_dates(self, context: Any) -> dict[str, Any]:
        """Return `logical_date`, `data_interval_start` and `data_interval_end`, as `nbdag schedule` does.

        A manually triggered run may have no logical date, in which case its `run_after` time is used.
        """
        tick = (context.get("logical_date") or context["dag_run"].run_after).timestamp()
        schedule = self.dag.schedule if isinstance(self.dag.schedule, str) else None
        # Airflow's croniter spells the last Friday as `L5`, and nbdag's cronsim as `5L`.
        expression = re.sub(r"L(\d)", r"\1L", schedule or "@daily")
        cron = CronSchedule(expression, self.dag.timezone.name)
        interval_start = cron.get_previous_tick(int(tick)) if schedule else tick
        return dict(
            zip(dates.DATE_PARAMETER_NAMES, map(cron.to_datetime, (tick, interval_start, tick)), strict=True)
        )


def _record_outcome(
    run_state: RunState, step: PipelineStep, payloads: Mapping[str, list[XComPayload]]
) -> None:
    """Record in `run_state` how `step` ended, given that the conditions for running `step` were met.

    An Airflow task instance that pushed no XCom payload counts as failed.
    """
    entry_payloads = payloads[step.name + ITEMS_TASK_SUFFIX if step.map else step.name]
    entry_payload = entry_payloads[0] if entry_payloads else XComPayload()
    if entry_payload.get("is_skipped"):
        run_state.states[step.name] = "skip"
    elif entry_payload.get("is_failed") or len(payloads[step.name]) < entry_payload.get("item_count", 1):
        run_state.states[step.name] = "fail"
        run_state.partial_outputs |= {(step.name, name) for name in entry_payload.get("variables", ())}
    elif step.branch_targets is not None:
        run_state.record_choice(step.name, entry_payload["chose"], step.branch_targets)


def _skip_unless_runnable(runner: TaskInstanceRunner) -> None:
    if not runner.should_run():
        get_current_context()["ti"].xcom_push(XCOM_KEY, XComPayload(is_skipped=True))
        raise AirflowSkipException("its condition is false, or a task that it needs was skipped")


def _pull_xcom_payloads(task_instance: Any, task: str) -> list[XComPayload]:
    """Return the XCom payloads that the instances of `task` pushed.

    `xcom_pull` returns None if there is no payload, a dict for a single payload, and a sequence for the
    payloads of a mapped task.
    """
    xcom_value = task_instance.xcom_pull(task_ids=task, key=XCOM_KEY)
    payloads: Any = [xcom_value] if isinstance(xcom_value, dict) else xcom_value or ()
    return [payload for payload in payloads if payload]
