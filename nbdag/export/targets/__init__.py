"""The export targets. Each is a function from an `ExportPlan` to Python source."""

from collections.abc import Callable

from nbdag.export.module_codegen import ExportOptions
from nbdag.export.plan.plan import ExportPlan
from nbdag.export.targets.airflow import generate_airflow_dag
from nbdag.export.targets.plain import generate_plain_program
from nbdag.export.targets.script import generate_script

TARGETS: dict[str, Callable[[ExportPlan, ExportOptions], str]] = {
    "script": generate_script,
    "plain": generate_plain_program,
    "airflow": generate_airflow_dag,
}
