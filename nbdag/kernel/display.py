"""Records the displays, the result and the figures of a cell, and replays them when its task is restored."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from nbdag.core.cell_outputs import CellOutput
from nbdag.core.reasons.execution import LiveWidgetDisplayed, TracebackDisplayed
from nbdag.core.widget_extension_points import WIDGET_MIME_TYPE, progress_bar_formatters, widget_libraries
from nbdag.execute.output_capture import OutputDisplay, get_active_capture, suspend_capture
from nbdag.kernel.stream_flushes import skip_empty_flushes
from nbdag.kernel.subprocess_output import SubprocessOutputDrain

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

# The `post_execute` callback with which the inline and ipympl back ends display open figures.
FLUSH_FIGURES_CALLBACK_NAME = "flush_figures"


class ShellDisplay(OutputDisplay):
    """Captures and replays outputs through the display publisher and the display hook of a shell."""

    def __init__(self, shell: InteractiveShell) -> None:
        self.shell: Any = shell
        self._subprocess_output = SubprocessOutputDrain()
        self._progress_bars: list[tuple[CellOutput, Callable[[], str]]] = []

    @property
    def interactivity(self) -> str:
        return str(self.shell.ast_node_interactivity)

    def install_capture_hooks(self) -> None:
        super().install_capture_hooks()
        publisher = self.shell.display_pub
        publish = publisher.publish
        clear = publisher.clear_output
        show_traceback = self.shell.showtraceback

        def record_and_publish(
            data: Any,
            metadata: Any = None,
            *_: Any,
            transient: Any = None,
            update: bool = False,
            **keywords: Any,
        ) -> None:
            output_type = "update_display_data" if update else "display_data"
            output = {"output_type": output_type, "data": data, "metadata": metadata or {}}
            if transient:
                output["transient"] = transient
            self._record_and_forward(
                output, lambda: publish(data, metadata, transient=transient, update=update, **keywords)
            )

        def record_and_clear(wait: bool = False) -> None:
            self._record_and_forward({"output_type": "clear_output", "wait": wait}, lambda: clear(wait))

        def record_and_show_traceback(*arguments: Any, **keywords: Any) -> None:
            if capture := get_active_capture():
                capture.uncacheable_reason = TracebackDisplayed()
            show_traceback(*arguments, **keywords)

        self.patch_attribute(self.shell, "showtraceback", record_and_show_traceback)
        self.patch_attribute(publisher, "publish", record_and_publish)
        self.patch_attribute(publisher, "clear_output", record_and_clear)

    def drain_pending_output(self) -> None:
        self._subprocess_output.drain_pipes()

    def display_result(self, value: object) -> None:
        self.drain_pending_output()
        data, metadata = self.shell.displayhook.compute_format_data(value)
        output = {
            "output_type": "execute_result",
            "data": data,
            "metadata": metadata,
            "execution_count": None,
        }
        self._record_and_forward(output, lambda: self._send_result(output, value))
        if (capture := get_active_capture()) and capture.sink and not self.shell.displayhook.exec_result:
            # The output went to the callback `capture.sink` instead of IPython's display hook, and no cell is
            # executing, as under `nbdag run`. IPython's `_` must still be set, because the next cell may read
            # it.
            self.shell.displayhook.update_user_ns(value)

    def end_cell(self) -> None:
        for callback in self.shell.events.callbacks["post_execute"]:
            if getattr(callback, "__name__", "") == FLUSH_FIGURES_CALLBACK_NAME:
                callback()
        while self._progress_bars:  # store each finished progress bar as text
            output, format_bar = self._progress_bars.pop()
            output["data"] = {"text/plain": format_bar()}
        capture = get_active_capture()
        if capture and capture.has_pending_clear and not capture.sink and not _has_output_widget():
            # `clear_output(wait=True)` clears the cell when the next output arrives, so the task's status
            # line would erase the last outputs. Sending those outputs again triggers the clear now, and
            # leaves them visible.
            last_outputs = capture.drop_pending_clear()
            with suspend_capture():
                self.replay_outputs(last_outputs, None)

    def replay_outputs(self, outputs: Sequence[CellOutput], result: object) -> None:
        publisher = self.shell.display_pub
        for output in outputs:
            match output["output_type"]:
                case "stream":
                    super().replay_outputs([output], result)
                case "execute_result":
                    self._send_result(output, result)
                case "clear_output":
                    publisher.clear_output(output["wait"])
                case output_type:
                    publisher.publish(
                        output["data"],
                        output["metadata"],
                        transient=output.get("transient"),
                        update=output_type == "update_display_data",
                    )

    def replace_result(self, placeholder: object, value: object) -> None:
        shell = self.shell
        hidden_names = shell.user_ns_hidden
        history = shell.history_manager.output_hist
        counts = [count for count, result in history.items() if result is placeholder]
        history.update(dict.fromkeys(counts, value))
        for namespace in (shell.user_ns, hidden_names, vars(shell.displayhook)):
            for name in ("_", "__", "___", *(f"_{count}" for count in counts)):
                if namespace.get(name) is placeholder:
                    namespace[name] = value

    def _record_and_forward(self, output: CellOutput, send: Callable[[], object]) -> None:
        """Record `output` in the running node's capture, if there is one, and call `send` to display it.

        `send` is not called if the capture has a `sink`, a callback that gets outputs instead of the front
        end.
        """
        capture = get_active_capture()
        if not capture or not capture.sink:
            with suspend_capture():  # a terminal shell prints the output, which must not be captured twice
                send()
        if capture and output.get("data", True):
            capture.add_output(output)
            if view := output.get("data", {}).get(WIDGET_MIME_TYPE):
                if format_bar := _find_progress_bar_formatter(view):
                    self._progress_bars.append((output, format_bar))
                else:
                    capture.uncacheable_reason = LiveWidgetDisplayed()

    def _send_result(self, output: CellOutput, value: object) -> None:
        """Do what IPython's display hook does with `value`, using the already formatted `output`."""
        hook = self.shell.displayhook
        hook.check_for_underscore()
        hook.start_displayhook()
        hook.write_output_prompt()
        hook.update_user_ns(value)
        hook.fill_exec_result(value)
        if output["data"]:
            hook.write_format_data(output["data"], output["metadata"])
            hook.log_output(output["data"])
        with skip_empty_flushes():
            hook.finish_displayhook()


def _has_output_widget() -> bool:
    """Return whether an output widget exists, which a `clear_output` may target instead of the cell."""
    return any(library.has_output_widget() for library in widget_libraries.get_entries().values())


def _find_progress_bar_formatter(view: Mapping[str, Any]) -> Callable[[], str] | None:
    """If the widget in `view` is a progress bar, return a function that formats its current state."""
    for library in widget_libraries.get_entries().values():
        widget = library.get_widget(view)
        if format_bar := progress_bar_formatters.get_entries().get(type(widget).__name__):
            return partial(format_bar, widget)
    return None
