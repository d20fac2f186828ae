"""The `airflow` target: an Airflow 3 DAG file with one Airflow task per nbdag task."""

import ast
import re
from collections.abc import Sequence

from nbdag.core.options import TriggerRule
from nbdag.export.function_codegen import (
    build_decorator_options,
    generate_function,
    generate_run_state_arguments,
    generate_section_comment,
)
from nbdag.export.module_codegen import (
    ExportOptions,
    build_module,
    generate_display_setup,
    generate_parameters_dict,
)
from nbdag.export.plan.airflow_setup_cells import list_unknown_packages
from nbdag.export.plan.ordering_edges import compute_parents
from nbdag.export.plan.plan import ExportPlan, PlanStep
from nbdag.export.source_editing import (
    format_bracketed_list,
    format_keyword_arguments,
    format_literal,
    make_unique_name,
)
from nbdag.export.targets.airflow_schedule import translate_schedule
from nbdag.schedule.cron import resolve_timezone

MODULES_BY_IMPORTED_NAME = {
    "DAG": "airflow.sdk",
    "Pipeline": "nbdag.export.airflow.pipeline",
    "ZoneInfo": "zoneinfo",
    "datetime": "datetime",
    "timedelta": "datetime",
}
ALIASES_BY_NAME = {"Pipeline": "AirflowPipeline"}  # scikit-learn has a `Pipeline` too.
# Under these rules, Airflow starts a task before all of its parents have ended.
EAGER_TRIGGER_RULES = (TriggerRule.ONE_DONE, TriggerRule.ONE_FAILED, TriggerRule.ONE_SUCCESS)


def generate_airflow_dag(plan: ExportPlan, export_options: ExportOptions) -> str:
    builder = _AirflowFileBuilder(plan)
    body = [
        generate_display_setup(plan),
        generate_parameters_dict(plan),
        builder.generate_dag_definition(export_options),
    ]
    for step in plan.steps:
        body += [
            generate_section_comment(step),
            generate_function(step, plan, [builder.generate_decorator(step)]),
        ]
    usage = "Put this file in Airflow's DAG directory. Airflow's environment needs nbdag."
    return build_module(plan, export_options, usage, "\n".join(builder.imports), body).render_source()


class _AirflowFileBuilder:
    def __init__(self, plan: ExportPlan) -> None:
        self.plan = plan
        self.pipeline_variable = make_unique_name("pipeline", plan.global_names)
        self.parents = compute_parents(plan)
        self.skippable_steps = {step.name for step in plan.steps if step.skip_condition.is_skippable}
        self.has_triggers = any(step.options.trigger for step in plan.steps)
        self.unknown_packages = list_unknown_packages(plan)
        self.imports: list[str] = []

    def import_name(self, name: str) -> str:
        """Import `name` and return its local name, which is an alias if the notebook also uses `name`."""
        is_taken = name in self.plan.global_names
        alias = make_unique_name(
            ALIASES_BY_NAME.get(name, name) if is_taken else name, self.plan.global_names
        )
        statement = f"from {MODULES_BY_IMPORTED_NAME[name]} import {name}"
        self.imports.append(statement if alias == name else f"{statement} as {alias}")
        return alias

    def generate_dag_definition(self, export_options: ExportOptions) -> str:
        arguments = [format_literal(re.sub(r"[^\w-]+", "_", self.plan.notebook_path.stem))]
        schedule = export_options.schedule and translate_schedule(export_options.schedule)
        arguments.append(f"schedule={format_literal(schedule)}")
        if export_options.timezone:  # Airflow takes a DAG's time zone from its start date.
            zone_key = format_literal(str(resolve_timezone(export_options.timezone)))
            timezone_source = f"{self.import_name('ZoneInfo')}({zone_key})"
            arguments.append(
                f"start_date={self.import_name('datetime')}(2000, 1, 1, tzinfo={timezone_source})"
            )
        arguments += ["catchup=False", "max_active_runs=1", "doc_md=__doc__"]
        arguments += ["params=PARAMETERS"] if self.plan.parameters else []
        constructor_call = format_bracketed_list(f"dag = {self.import_name('DAG')}(", arguments)
        pipeline_call = format_bracketed_list(
            f"{self.pipeline_variable} = {self.import_name('Pipeline')}(",
            ["dag", "FOLDER", *format_keyword_arguments(watch=self.unknown_packages)],
        )
        return f"{constructor_call}\n{pipeline_call}"

    def generate_decorator(self, step: PlanStep) -> str:
        options = step.options
        arguments = format_keyword_arguments(**build_decorator_options(step, self.plan))
        # Without `outputs=()`, the function's return value would be bound to the task's name, and would
        # replace the variable of that name which another step reads.
        if not step.dataflow.outputs and self.plan.graph.get_readers(step.name):
            arguments.append("outputs=()")
        if step.name not in self.parents:
            return format_bracketed_list(f"@{self.pipeline_variable}.setup(", arguments)
        parents = self.parents[step.name]
        rule = options.trigger or self.select_default_trigger(step, parents)
        arguments += format_keyword_arguments(after=parents, map=options.map and options.map[1])
        if step.skip_condition.is_tracked:
            arguments += generate_run_state_arguments(step)
        if options.branch:
            arguments.append(f"branch={format_literal(list(step.branch_targets))}")
        if options.when:
            tree = ast.parse(options.when)
            used_names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
            parameters = [name for name in step.dataflow.header_reads if name in used_names]
            lambda_header = f"lambda {', '.join(parameters)}".rstrip()
            arguments.append(f"when={lambda_header}: {ast.unparse(tree)}")
        arguments += format_keyword_arguments(
            rule=options.trigger and options.trigger.value,
            gate=(needs_gate := self.needs_gate(step, parents)),
            trigger_rule=not needs_gate and rule is not TriggerRule.ALL_SUCCESS and rule.value,
            isolated=bool(options.parallel and self.unknown_packages),
            retries=options.retries,
        )
        if options.retries:  # The delay is always given, because Airflow's default is five minutes.
            arguments.append(f"retry_delay={self.generate_timedelta(options.retry_delay)}")
        if options.timeout:
            arguments.append(f"execution_timeout={self.generate_timedelta(options.timeout)}")
        return format_bracketed_list(f"@{self.pipeline_variable}.task(", arguments)

    def needs_gate(self, step: PlanStep, parents: Sequence[str]) -> bool:
        """Return whether `step` needs a gate, which is an extra operator that applies nbdag's trigger rule.

        A gate is needed if Airflow's own trigger rule, applied to `parents`, could run, skip or block `step`
        in a case where nbdag's engine would decide otherwise.
        """
        rule, condition = step.options.trigger, step.skip_condition
        if not self.has_triggers or not parents:
            return False
        nodes = [self.plan.graph.nodes[parent] for parent in parents]
        if not set(condition.parents).issuperset(parents):
            # Some parent is neither in `deps=` nor the writer of an input, and only preserves the notebook's
            # order. Airflow's trigger rule would count that parent, but nbdag's does not.
            return True
        if any(sum(task in parents for task in tasks) > 1 for tasks in condition.writers.values()):
            # Several parents may write one input. nbdag's trigger rule counts only the last writer that
            # binds the variable and the writers after it. Which writers bind it is known only at run time.
            return True
        if len(parents) > 1 and any(node.options.branch and node.key in step.options.deps for node in nodes):
            # If a branch does not choose `step`, nbdag skips `step` even if another parent failed.
            return True
        if rule in (None, TriggerRule.ALL_DONE, TriggerRule.ALWAYS):
            return False
        # Unlike nbdag, Airflow counts a plain cell and each item of a map as a parent. Its `all_success` also
        # skips the task as soon as one parent is skipped, even if another parent fails later.
        decides_early = rule in (*EAGER_TRIGGER_RULES, TriggerRule.ALL_SUCCESS) and len(parents) > 1
        return decides_early or any(node.options.map or not node.is_task for node in nodes)

    def select_default_trigger(self, step: PlanStep, parents: Sequence[str]) -> TriggerRule:
        """Return the strictest rule that starts `step` whenever the notebook would run it."""
        if self.skippable_steps.isdisjoint(parents):
            return TriggerRule.ALL_SUCCESS
        deps = step.options.deps
        if len(parents) == 1 and parents[0] in deps:
            return TriggerRule.ALL_SUCCESS
        if deps or not self.skippable_steps.issuperset(parents):
            return TriggerRule.NONE_FAILED_MIN_ONE_SUCCESS
        return TriggerRule.NONE_FAILED

    def generate_timedelta(self, seconds: float) -> str:
        return f"{self.import_name('timedelta')}(seconds={seconds:.12g})"
