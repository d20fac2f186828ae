"""Click subclasses that restrict a command or a parameter to some kinds of frontend.

A context's `obj` is the `Frontend` that invoked the command.
"""

from typing import Any

import click

from nbdag.cli.frontend import FrontendKind
from nbdag.core.errors import format_suggestion

ALL_FRONTENDS = ~FrontendKind(0)


class FrontendRestricted:
    """A mixin for a command or parameter that exists only in `frontend_kinds`."""

    def __init__(self, *args: Any, frontend_kinds: FrontendKind = ALL_FRONTENDS, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.frontend_kinds = frontend_kinds


class Option(FrontendRestricted, click.Option):
    pass


class Argument(FrontendRestricted, click.Argument):
    pass


class Command(FrontendRestricted, click.Command):
    def __init__(self, *args: Any, needs_idle: bool = False, **kwargs: Any) -> None:
        """With `needs_idle`, the command is skipped if the kernel's engine is in the middle of a run.

        That happens when a run executes a cell that contains the `%dag` command.
        """
        super().__init__(*args, **kwargs)
        self.needs_idle = needs_idle
        self.context_settings = {"help_option_names": ["-h", "--help"], "max_content_width": 100}

    def invoke(self, ctx: click.Context) -> Any:
        if self.needs_idle and ctx.obj.kind is FrontendKind.KERNEL and ctx.obj.open_engine({}).is_running:
            return ctx.obj.show_message(f"`{ctx.command_path}` is skipped, because a run is in progress.")
        return super().invoke(ctx)

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        return [
            parameter for parameter in super().get_params(ctx) if _is_available_in_frontend(parameter, ctx)
        ]

    def get_help_option(self, ctx: click.Context) -> click.Option | None:
        if option := super().get_help_option(ctx):
            option.callback = _show_help
        return option


class Group(Command, click.Group):
    command_class = Command

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for name, command in self.commands.items() if _is_available_in_frontend(command, ctx)]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, [*args[1:], "--help"] if args[:1] == ["help"] else args)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, available_names = args[0], self.list_commands(ctx)
        if name not in available_names and not ctx.resilient_parsing:
            hint = (
                f" In a notebook, use `%dag {name}`."
                if name in self.commands
                else format_suggestion(name, available_names)
            )
            ctx.fail(f"there is no command {name!r}.{hint}")
        return super().resolve_command(ctx, args)


def format_click_error(error: click.ClickException) -> str:
    """Format `error` as one line in the style of nbdag's own error messages."""
    message = error.format_message()
    context = error.ctx if isinstance(error, click.UsageError) else None
    advice = f" See `{context.command_path} --help`." if context else ""
    return f"{message[0].lower()}{message[1:]}{advice}"


def _is_available_in_frontend(item: object, ctx: click.Context) -> bool:
    return not isinstance(item, FrontendRestricted) or ctx.obj.kind in item.frontend_kinds


def _show_help(ctx: click.Context, _: click.Parameter, is_requested: bool) -> None:
    """Show help through the frontend, because a cell's stdout is reserved for the user's code."""
    if is_requested and not ctx.resilient_parsing:
        ctx.obj.show_message(ctx.get_help())
        ctx.exit()
