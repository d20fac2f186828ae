"""The `%dag` line magic, which runs the commands of the command line and displays their output in a cell."""

from nbdag.core.errors import NbdagError
from nbdag.core.shell_lexer import split_shell_words
from nbdag.kernel.session import Session


def run_dag_magic(session: Session, line: str) -> object:
    """Show this notebook's graph, or carry out a command on it.

    Usage::

        %dag                       the live graph, with its buttons
        %dag run [TASK ...]        bring these tasks, or all of them, up to date
            --from TASK            run this task and its descendants again, cached or not
            --force                reuse nothing
            -j N                   run up to N tasks at once
        %dag status                each task's state, and the reason for it
        %dag why TASK              what changed, with a diff of the code
        %dag history               past runs, with a timeline
        %dag sweep -p NAME VALUE   run the saved notebook for each combination; repeat -p
        %dag compare [RUN_ID ...]  what differs between runs, as a DataFrame
        %dag verify [TASK ...]     run afresh, and compare with the stored results
        %dag accept [TASK ...]     keep the stored results after a harmless edit
        %dag pin TASK              keep this result although its code or inputs change
        %dag unpin TASK            let it run again
        %dag remove TASK           forget a task
        %dag debug [TASK]          open the debugger where a task failed
        %dag cancel                end the tasks that are running in the background
        %dag graph -o FILE         draw the graph as .svg, .png, .dot or .html
        %dag export -o FILE        write a pipeline: --to script, plain or airflow
        %dag convert -o FILE       write a copy in which the cells have headers
        %dag schedule CRON         run the saved notebook on each tick, until interrupted
        %dag backfill CRON         run it for each tick from --start DATE to --end DATE
        %dag cache info|gc|clear   sizes, and clean-up
        %dag push                  upload the current results to the remote cache
        %dag remote COMMAND        set, unset, status, key, trust or distrust

    `%dag COMMAND --help` lists a command's flags.
    """
    if not (words := split_shell_words(line)):
        from nbdag.widgets.display import show_graph

        if not getattr(session.shell, "drops_displays", False):
            show_graph(session)
        return None
    import click

    from nbdag.cli.click_extensions import format_click_error
    from nbdag.cli.commands.root import nbdag
    from nbdag.magics.kernel_frontend import KernelFrontend

    frontend = KernelFrontend(session)
    try:
        with nbdag.make_context("%dag", words, obj=frontend) as context:
            nbdag.invoke(context)
    except click.exceptions.Exit:
        return None
    except click.exceptions.NoArgsIsHelpError as error:
        frontend.show_message(error.format_message())
    except click.ClickException as error:
        raise NbdagError(format_click_error(error)) from None
    return frontend.result


def complete_dag_line(session: Session, line: str) -> list[str]:
    """Return the completions for the last word of `line`, the text after `%dag `."""
    from nbdag.cli.commands.root import nbdag
    from nbdag.cli.completion import get_completions
    from nbdag.magics.kernel_frontend import KernelFrontend

    return get_completions(
        nbdag, KernelFrontend(session), line.lstrip().split(" "), session.engine.graph.task_names
    )
