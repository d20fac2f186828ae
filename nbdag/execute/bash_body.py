"""The body of a `bash` task. Variables are passed in the environment, so bash never parses them as code."""

import os
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from types import MappingProxyType
from typing import IO, Self

from nbdag.analysis.source_facts import SourceFacts
from nbdag.core.lazy_patterns import compile_lazily
from nbdag.execute.output_capture import OutputDisplay
from nbdag.observe.context import CodeUnit
from nbdag.serialization.digest_cache import compute_repr_digest
from nbdag.serialization.snapshot import Namespace

# The task's script runs in its own process group. A background watchdog process kills that group when the
# pipe on its stdin is closed. The pipe is closed when the script ends, after a timeout or an interrupt, and
# when the Python process is killed.
PROCESS_GROUP_WRAPPER_SCRIPT = (
    '{ read -r _; kill -KILL 0; } <&0 &>/dev/null & exec bash -eo pipefail -c "$1" task </dev/null'
)
SHELL_WORD_PATTERN = compile_lazily(r"[^\s;|&<>()'\"=]+")
STREAM_NAMES = "stdout", "stderr"
PIPE_READ_BYTES = 1 << 16


class BashBody:
    """A `NodeBody` that runs a cell's text with bash."""

    is_arithmetic = False
    may_display = True
    function = None
    parameter_defaults: Mapping[str, object] = MappingProxyType({})

    def __init__(self, source_text: str, variable_names: Collection[str]) -> None:
        self.source_text = source_text
        self.variable_names = variable_names
        self.digest = compute_repr_digest("bash", source_text.strip())

    def get_code_object(self) -> None:
        return None

    def get_implicit_inputs(self) -> Mapping[str, object]:
        return {}

    def get_code_units(self, namespace: Namespace) -> list[CodeUnit]:
        words = SHELL_WORD_PATTERN.findall(self.source_text)
        return [CodeUnit(SourceFacts(string_literals=words), namespace)]

    def to_picklable(self) -> Self:
        return self

    async def run(self, namespace: Namespace, output_display: OutputDisplay) -> object:
        variables = {name: namespace[name] for name in self.variable_names if name in namespace}
        return run_bash(self.source_text, variables)


def run_bash(script: str, variables: Mapping[str, object]) -> str:
    """Run `script` with `variables` in its environment, stream its output, and return stdout's last line."""
    import codecs
    import queue
    import subprocess
    import threading

    from nbdag.core.bash_arithmetic import check_arithmetic_operands

    def forward_stream(stream_name: str, pipe: IO[bytes]) -> None:
        byte_chunks = iter(lambda: os.read(pipe.fileno(), PIPE_READ_BYTES), b"")
        with suppress(ValueError):  # A timeout or an interrupt closes `pipe` while this thread still runs.
            for text in codecs.iterdecode(byte_chunks, "utf-8", "replace"):
                chunk_queue.put((stream_name, text))
        chunk_queue.put(None)

    def close_watchdog_pipe_on_exit() -> None:
        process.wait()
        watchdog_pipe.close()

    environment = {name: str(value) for name, value in variables.items()}
    check_arithmetic_operands(script, environment)
    chunk_queue: queue.Queue[tuple[str, str] | None] = queue.Queue()  # None marks the end of a stream
    stdout_tail = ""
    with subprocess.Popen(
        ["bash", "-c", PROCESS_GROUP_WRAPPER_SCRIPT, "bash", script],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | environment,
        start_new_session=True,
    ) as process:
        assert process.stdin
        with process.stdin as watchdog_pipe:
            for name in STREAM_NAMES:
                threading.Thread(
                    target=forward_stream, args=(name, getattr(process, name)), daemon=True
                ).start()
            threading.Thread(target=close_watchdog_pipe_on_exit, daemon=True).start()
            for _ in STREAM_NAMES:
                for name, text in iter(chunk_queue.get, None):
                    print(text, end="", file=getattr(sys, name), flush=True)
                    if name == "stdout":
                        last_line_offset = stdout_tail.rstrip("\n").rfind("\n") + 1
                        stdout_tail = stdout_tail[last_line_offset:] + text
            process.wait()
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, "bash")
    return stdout_tail.rstrip("\n").rpartition("\n")[2]
