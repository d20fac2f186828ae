"""Tab completion of commands, options and task names, derived from the Click command tree."""

from collections.abc import Sequence

import click

from nbdag.cli.frontend import Frontend


def get_completions(
    root_command: click.Group, frontend: Frontend, words: Sequence[str], task_names: Sequence[str]
) -> list[str]:
    """Return the completions of the last of `words`, which are the arguments typed so far."""
    *preceding_words, prefix = words
    preceding_words = list(filter(None, preceding_words))
    command: click.Command = root_command
    context = click.Context(root_command, obj=frontend)
    while isinstance(command, click.Group):
        command_names = command.list_commands(context)
        if not preceding_words or preceding_words[0] not in command_names:
            return [] if preceding_words else _filter_by_prefix(prefix, command_names)
        command = command.commands[preceding_words.pop(0)]
    parameters = command.get_params(context)
    options = {
        flag: parameter
        for parameter in parameters
        if isinstance(parameter, click.Option)
        for flag in parameter.opts
    }
    if prefix.startswith("-"):
        return _filter_by_prefix(prefix, list(options))
    if preceding_words and (option := options.get(preceding_words[-1])) and not option.is_flag:
        if isinstance(option.type, click.Choice):
            return _filter_by_prefix(prefix, option.type.choices)
        return _filter_by_prefix(prefix, task_names if option.metavar == "TASK" else [])
    takes_tasks = any(parameter.name in ("task", "tasks") for parameter in parameters)
    return _filter_by_prefix(
        prefix, [task for task in task_names if takes_tasks and task not in preceding_words]
    )


def _filter_by_prefix(prefix: str, choices: Sequence[str]) -> list[str]:
    return [choice for choice in choices if choice.startswith(prefix)]
