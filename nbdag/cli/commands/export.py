"""The `export` and `convert` commands."""

from pathlib import Path

import click

from nbdag.cli import flags
from nbdag.cli.flags import notebook_command, option
from nbdag.cli.frontend import Frontend


@notebook_command()
@flags.output_option("The Python file to write.", required=True)
@option("--to", type=click.Choice(["script", "plain", "airflow"]), default="script", show_default=True)
@option("--schedule", metavar="CRON", help="The Airflow DAG's schedule.")
@flags.timezone_option
@flags.overwrite_option
def export(
    frontend: Frontend, output_path: Path, to: str, schedule: str | None, tz: str | None, force: bool
) -> None:
    """Write the notebook as a script, plain Python or an Airflow DAG."""
    from nbdag.export.write import export_notebook
    from nbdag.store.store import open_store

    notebook = frontend.get_current_notebook()
    pinned_tasks = open_store().get_pinned_entries(str(frontend.get_scope()))
    for warning in export_notebook(notebook, output_path, to, schedule, tz, force, pinned_tasks):
        frontend.show_message(f"Warning: {warning}")
    frontend.show_message(f"Wrote {output_path}.")


@notebook_command()
@flags.output_option("The notebook to write.", required=True)
@flags.overwrite_option
def convert(frontend: Frontend, output_path: Path, force: bool) -> None:
    """Add task headers to the cells of an ordinary notebook."""
    from nbdag.cli.formatting import format_count
    from nbdag.export.convert import convert_notebook

    conversion = convert_notebook(frontend.get_saved_notebook().path, output_path, force)
    for warning in conversion.warnings:
        frontend.show_message(f"Warning: {warning}")
    frontend.show_message(f"Wrote {output_path}, with {format_count(conversion.task_count, 'new task')}.")
