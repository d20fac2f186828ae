"""Writes to stdout and stderr, with an animated footer line on a terminal.

The footer is not drawn while the cursor is in mid-line, so a task's own progress bar or prompt stays intact.
`rich.live.Live` is unsuitable because it buffers incomplete lines.
"""

import builtins
import getpass
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import click

from nbdag.core.locks import create_lock
from nbdag.core.patches import PatchSet

SPINNER_FRAMES = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
FRAME_INTERVAL_SECONDS = 0.1
ERASE_LINE_SEQUENCE = "\r\x1b[K"
# These escape sequences disable line wrapping for the text between them.
NO_WRAP_TEMPLATE = "\x1b[?7l{}\x1b[?7h"
PROMPT_FUNCTIONS = ((builtins, "input"), (getpass, "getpass"))


class Console:
    def __init__(self) -> None:
        streams = {"stdout": sys.stdout, "stderr": sys.stderr}
        # Bind the methods now, because a running task patches the streams' `write` methods.
        self._streams = {
            name: (stream.write, stream.flush, stream.isatty()) for name, stream in streams.items()
        }
        self._lock = create_lock()
        self._partial_line_stream: str | None = None  # the stream whose last line lacks a newline
        self._is_footer_drawn = False
        self._uses_colour = not os.environ.get("NO_COLOR")
        self.has_footer = False

    def write(self, stream: str, text: str) -> None:
        write, flush, is_terminal = self._streams[stream]
        with self._lock:
            self._erase_footer()
            keeps_text = "\x1b" not in text or (is_terminal and self._uses_colour)
            write(text if keeps_text else click.unstyle(text))
            flush()
            if text and (is_terminal or not self.has_footer):
                self._partial_line_stream = None if text.endswith("\n") else stream

    def write_line(self, stream: str, text: str) -> None:
        with self._lock:
            self.write(stream, f"\n{text}\n" if self._partial_line_stream else f"{text}\n")

    @contextmanager
    def show_footer(self, format_footer: Callable[[], str]) -> Iterator[None]:
        """Redraw the result of `format_footer` as the terminal's last line until the block exits."""
        stop_event = threading.Event()
        animation_thread = threading.Thread(
            target=self._animate_footer, args=(format_footer, stop_event), name="nbdag-progress", daemon=True
        )
        patches = PatchSet()
        for module, name in PROMPT_FUNCTIONS:
            patches.set_attribute(module, name, self._wrap_prompt(getattr(module, name)))
        # `_lock` is acquired before each fork and released after it. Otherwise a child forked while another
        # thread holds `_lock` would deadlock on its first write.
        if sys.platform != "win32":
            lock = self._lock
            os.register_at_fork(
                before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
            )
        self.has_footer = True
        animation_thread.start()
        try:
            yield
        finally:
            stop_event.set()
            animation_thread.join()
            self._erase_footer()
            patches.restore()

    def _animate_footer(self, format_footer: Callable[[], str], stop_event: threading.Event) -> None:
        write, flush, _ = self._streams["stderr"]
        frames = cycle(SPINNER_FRAMES)
        while not stop_event.wait(FRAME_INTERVAL_SECONDS):
            with self._lock:
                if not self._partial_line_stream:
                    footer = NO_WRAP_TEMPLATE.format(f"{next(frames)} {format_footer()}")
                    write(f"{ERASE_LINE_SEQUENCE}{footer}\r")
                    flush()
                    self._is_footer_drawn = True

    def _erase_footer(self) -> None:
        if self._is_footer_drawn:
            write, flush, _ = self._streams["stderr"]
            write(ERASE_LINE_SEQUENCE)
            flush()
            self._is_footer_drawn = False

    def _wrap_prompt(self, prompt_function: Callable[..., str]) -> Callable[..., str]:
        """Wrap `prompt_function` to hide the footer, which would otherwise overwrite the prompt."""

        def prompt_without_footer(*args: Any, **kwargs: Any) -> str:
            with self._lock:
                self._erase_footer()
                self._partial_line_stream = "stderr"
            try:
                return prompt_function(*args, **kwargs)
            finally:
                self._partial_line_stream = None

        return prompt_without_footer
