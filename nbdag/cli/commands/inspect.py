"""The commands that report state without running a task: `status`, `why`, `graph` and `history`."""

from pathlib import Path

from nbdag.cli import flags
from nbdag.cli.flags import Parameters, notebook_command
from nbdag.cli.frontend import Frontend


@notebook_command()
@flags.parameter_options
@flags.json_option
def status(frontend: Frontend, parameters: Parameters, as_json: bool = False) -> None:
    """Show each task's state and its reason, running no task."""
    from nbdag.cli.formatting import build_status_table, format_statuses_json
    from nbdag.render.text import format_uncached_total

    engine = frontend.open_engine(parameters)
    frontend.refresh_statuses(engine.graph.task_names)
    statuses = {name: engine.get_status(name) for name in engine.graph.task_names}
    if as_json:
        frontend.show_message(format_statuses_json(statuses, engine.secrets))
    elif statuses:
        frontend.show_table(*build_status_table(statuses))
        if total := format_uncached_total(statuses):
            frontend.show_message(total)
    else:
        frontend.show_message("No cell is a task. Start one with `%%task NAME`, or try `nbdag convert`.")


@notebook_command()
@flags.task_argument
@flags.parameter_options
def why(frontend: Frontend, task: str, parameters: Parameters) -> None:
    """Show what changed for a task, with a diff of its code."""
    from nbdag.render.text import format_explanation

    engine = frontend.open_engine(parameters)
    frontend.refresh_statuses([task])
    frontend.show_message(format_explanation(engine.explain_task(task)))


@notebook_command()
@flags.output_option("An .svg, .png, .dot or .html file.", required=True)
def graph(frontend: Frontend, output_path: Path) -> None:
    """Write the graph to a file, running no cell."""
    from nbdag.notebook.files import write_user_file
    from nbdag.render.graph_file import render_graph_file
    from nbdag.render.outline import build_outline

    engine = frontend.open_engine({})
    statuses = {name: engine.get_status(name) for name in engine.graph.task_names}
    outline = build_outline((cell.kind, cell.source) for cell in frontend.get_current_notebook().cells)
    write_user_file(output_path, render_graph_file(engine.graph, statuses, output_path, outline))
    frontend.show_message(f"Wrote {output_path}.")


@notebook_command()
@flags.json_option
def history(frontend: Frontend, as_json: bool = False) -> None:
    """Show past runs."""
    from nbdag.cli.formatting import format_runs_json
    from nbdag.history.reader import list_runs

    if as_json:
        frontend.show_message(format_runs_json(list_runs(str(frontend.get_scope()))))
    else:
        frontend.show_history()
