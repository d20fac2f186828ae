"""Completes lazy restores when the kernel is idle, and before a request can observe the namespace.

A lazily restored task has displayed its stored outputs, but has not loaded its values or replayed its
effects. Completing the restore does both.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, copy_context
from typing import Any

from nbdag.core.patches import PatchSet
from nbdag.engine.engine import Engine
from nbdag.kernel.input_transformer import contains_await

IDLE_DELAY_SECONDS = 0.5  # The requests of a Run All follow each other more quickly than this.
SUBSHELL_POLL_SECONDS = 0.01
INTROSPECTION_METHOD_NAMES = ("do_complete", "do_inspect")


def can_complete_when_idle(shell: Any) -> bool:
    """Return whether the values of a lazy restore can be loaded after the current request has ended.

    That needs a kernel with an event loop for the idle timer. The request must also have no
    `user_expressions`, which the kernel evaluates in the namespace directly after the cell.
    """
    kernel = getattr(shell, "kernel", None)
    return bool(
        kernel
        and getattr(kernel, "io_loop", None)
        and not kernel.get_parent().get("content", {}).get("user_expressions")
    )


class LazyRestoreCompleter:
    """Completes the lazy restores of one kernel.

    This class acts when the kernel is idle, before tab completion or inspection, and in the cases that
    `prepare_cell` and `prepare_message` describe. Before any other plain cell, an AST transformer
    (`background_cells.WaitTransformer`) completes the restores, because an interrupt in a transformer stops
    the cell, whereas IPython would still run the cell after an interrupt in an event callback.
    """

    def __init__(self, shell: Any, engine: Engine) -> None:
        self._shell = shell
        self._kernel = shell.kernel
        self._engine = engine
        self._thread_id = threading.get_ident()
        self._timer: object = None
        self._patches = PatchSet()
        # The idle timer's callback runs in a copy of the kernel's `contextvars` context. The context
        # variables that restores set there are saved here, and `_apply_context_changes` copies them to the
        # kernel's context.
        self._context_changes = Context()

    def schedule_completion(self) -> None:
        """Restart the idle timer. Call this at the end of each cell that leaves lazy restores."""
        if not self._patches:
            for name in INTROSPECTION_METHOD_NAMES:
                self._patches.set_attribute(
                    self._kernel, name, self._wrap_with_restore_completion(getattr(self._kernel, name))
                )
        self._cancel_timer()
        self._timer = self._kernel.io_loop.call_later(IDLE_DELAY_SECONDS, self._on_idle)

    def prepare_cell(self, source: str) -> None:
        """Complete the restores now if the cell `source` needs that before IPython transforms it.

        There are two cases. A cell with `await` runs in a copy of the kernel's context, which would discard
        the context variables that the restores set. A cell whose first word names a line magic, such as `ls`,
        runs that magic unless a variable `ls` is bound, and a pending restore may bind that variable.
        """
        self._apply_context_changes()
        first_word = next(iter(source.split(maxsplit=1)), "")
        if contains_await(source) or self._shell.find_line_magic(first_word):
            self.complete_restores()

    def prepare_message(self) -> None:
        """Complete the restores if the current message runs code other than a cell, such as a callback."""
        content = self._kernel.get_parent().get("content", {})
        if "code" not in content or content.get("silent") or content.get("user_expressions"):
            self.complete_restores()

    def complete_restores(self) -> None:
        """Complete the restores. On a subshell's thread, wait until the kernel's main thread has done so.

        A subshell must not change the engine's state. The main thread completes the restores before its next
        plain cell or when it is idle, so the wait ends.
        """
        if threading.get_ident() != self._thread_id:
            while self._engine.has_unloaded_values:
                time.sleep(SUBSHELL_POLL_SECONDS)
            return
        self._apply_context_changes()
        self._engine.complete_lazy_restores()

    def close(self) -> None:
        self._cancel_timer()
        self._patches.restore()
        self.complete_restores()

    def _on_idle(self) -> None:
        initial_context = copy_context()
        self._kernel.pre_handler_hook()  # The hook enables interrupts.
        try:
            with suppress(KeyboardInterrupt):  # the next request completes the remaining restores
                self.complete_restores()
        finally:
            self._kernel.post_handler_hook()
        for variable, value in copy_context().items():
            if variable not in initial_context or initial_context[variable] is not value:
                self._context_changes.run(variable.set, value)

    def _apply_context_changes(self) -> None:
        changes, self._context_changes = self._context_changes, Context()
        for variable, value in changes.items():
            variable.set(value)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._kernel.io_loop.remove_timeout(self._timer)
            self._timer = None

    def _wrap_with_restore_completion(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def complete_and_call(*arguments: Any, **keywords: Any) -> Any:
            self.complete_restores()
            return method(*arguments, **keywords)

        return complete_and_call
