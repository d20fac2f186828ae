"""Runs, in Airflow's environment, each DAG file of a JSON plan, and writes the results as JSON.

`dag.test()` runs all tasks in one process. To imitate a worker, each task imports the file again.
"""

import importlib.util
import io
import json
import sys
from contextlib import redirect_stdout
from datetime import datetime
from pathlib import Path


def load_dag(path):
    spec = importlib.util.spec_from_file_location(f"dag_{Path(path).stem}", path)
    sys.modules.pop("export_settings", None)  # A new worker would import this local module afresh.
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.dag


def get_operator_arguments(task):
    return getattr(task, "partial_kwargs", None) or vars(task)  # Only a mapped task has `partial_kwargs`.


def run_dag(path, conf=None, date="2024-03-05T06:00:00+00:00"):
    dag = load_dag(path)
    stdout_buffers = {name: io.StringIO() for name in dag.task_ids}

    def make_isolated_callable(name):
        def call_task(*item):
            with redirect_stdout(stdout_buffers[name]):
                try:
                    return get_operator_arguments(load_dag(path).get_task(name))["python_callable"](*item)
                except Exception as error:
                    errors[name] = str(error)
                    raise

        return call_task

    errors = {}
    for task in dag.tasks:
        get_operator_arguments(task)["python_callable"] = make_isolated_callable(task.task_id)
    dag_run = dag.test(run_conf=conf, logical_date=datetime.fromisoformat(date))
    instances = dag_run.get_task_instances()
    return {
        "states": {instance.task_id: instance.state for instance in instances},
        "instances": [instance.task_id for instance in instances],
        "stdout": "".join(buffer.getvalue() for buffer in stdout_buffers.values()),
        "errors": errors,
        "parents": {task.task_id: sorted(task.upstream_task_ids) for task in dag.tasks},
        "schedule": [dag.schedule, dag.timezone.name, dag.catchup],
    }


if __name__ == "__main__":
    plan = json.loads(Path(sys.argv[1]).read_text())
    Path(sys.argv[2]).write_text(json.dumps({name: run_dag(**settings) for name, settings in plan.items()}))
