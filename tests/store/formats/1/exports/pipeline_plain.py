# Written by `nbdag export`, which will not overwrite your edits. Checksum: 8844e18b4e35
"""Exported from pipeline.py.

Run this file, or import it and call `main()`.
"""

import argparse
import ast
import asyncio
import atexit
import io
import json
import os
import signal
import statistics
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from datetime import datetime
from functools import cache, wraps
from inspect import unwrap
from pathlib import Path
from threading import RLock
from typing import Any

import matplotlib.pyplot as plt

FOLDER = Path(__file__).resolve().parent  # the notebook's folder, where tasks run

# Stand-ins for what the notebook got from IPython and nbdag.


def parse_arguments(defaults: dict[str, Any]) -> dict[str, Any]:
    """The parameters that were given, as `--name VALUE` or as `-p name VALUE`."""
    parser = argparse.ArgumentParser(allow_abbrev=False, conflict_handler="resolve")
    parser.add_argument("-p", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"), dest="-p")
    for name, default in defaults.items():
        flags = dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"])
        bare: dict[str, Any] = {"nargs": "?", "const": "True"} if isinstance(default, bool) else {}
        parser.add_argument(*flags, dest=name, metavar="VALUE", **bare)
    given = vars(parser.parse_args())
    given |= dict(given.pop("-p"))
    if unknown := given.keys() - defaults.keys():
        parser.error(f"there is no parameter {min(unknown)!r}")
    values: dict[str, Any] = {}
    for name, text in given.items():
        try:
            values |= {} if text is None else {name: typed_argument(text, defaults[name])}
        except (KeyError, ValueError):
            parser.error(f"{name} takes a {type(defaults[name]).__name__}, written as in JSON")
    return values


def typed_argument(text: str, default: object) -> Any:
    if isinstance(default, str):
        return text
    if isinstance(default, bool):
        return {"true": True, "false": False}[text.lower()]
    if isinstance(default, list | dict):
        return json.loads(text)
    with suppress(ValueError):
        return int(text)
    with suppress(ValueError):
        return float(text)
    return {"True": True, "False": False, "None": None}.get(text, text)


def schedule_dates(*given: Any) -> list[datetime]:
    """Zone-aware times from ISO 8601 text. One that is not given is now."""
    now = datetime.now().astimezone()
    dates = [datetime.fromisoformat(str(date)) if date else now for date in given]
    return [date if date.tzinfo else date.astimezone() for date in dates]


TaskFunction = Callable[..., Any]


def retried(retries: int, delay: float = 0) -> Callable[[TaskFunction], TaskFunction]:
    def decorate(function: TaskFunction) -> TaskFunction:
        @wraps(function)
        def run(*inputs: Any) -> Any:
            for _ in range(retries):
                try:
                    return function(*inputs)
                except Exception as error:  # noqa: BLE001
                    print(f"{function.__name__} failed with {error!r}; trying again", file=sys.stderr)
                    time.sleep(delay)
            return function(*inputs)

        return run

    return decorate


def time_limited(seconds: float) -> Callable[[TaskFunction], TaskFunction]:
    """Uses SIGALRM, which Windows lacks."""

    def decorate(function: TaskFunction) -> TaskFunction:
        def expire(*_: object) -> None:
            raise TimeoutError(f"{function.__name__} took more than {seconds:g} s")

        @wraps(function)
        def run(*inputs: Any) -> Any:
            handler = signal.signal(signal.SIGALRM, expire)
            signal.setitimer(signal.ITIMER_REAL, seconds)
            try:
                return function(*inputs)
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
                signal.signal(signal.SIGALRM, handler)

        return run

    return decorate


Needs = Sequence[Sequence[str]]


def map_over(function: Callable[[Any], Any], items: Any) -> Any:
    """A list of results, or a dict with the same keys."""
    if isinstance(items, Mapping):
        return {key: function(item) for key, item in items.items()}
    return [function(item) for item in items]


def choice(branch: str, task: str) -> str:
    return f"{branch} chose {task}"


def chosen_tasks(branch: str, result: Any, arms: Collection[str]) -> list[str]:
    chosen = [] if result is None else [result] if isinstance(result, str) else list(result)
    for name in chosen:
        if name not in arms:
            raise ValueError(f"branch {branch!r} chose {name!r}, which is not among {sorted(arms)}")
    return chosen


def are_met(needs: Needs, happened: Collection[str]) -> bool:
    """Whether one thing in each group holds: "TASK" ran, "not TASK", or "BRANCH chose TASK"."""
    return all(
        any((fact.removeprefix("not ") in happened) != fact.startswith("not ") for fact in group)
        for group in needs
    )


class Run:
    """What has run and what was chosen so far, for the tasks that may be skipped."""

    def __init__(self) -> None:
        self.happened: set[str] = set()

    def allows(self, task: str, needs: Needs = (), when: Callable[[], object] = lambda: True) -> bool:
        if are_met(needs, self.happened) and when():
            self.happened.add(task)
        return task in self.happened

    def choose(self, branch: str, result: Any, arms: Sequence[str]) -> None:
        self.happened.update(choice(branch, arm) for arm in chosen_tasks(branch, result, arms))


class TriggeredRun(Run):
    """A run that goes on after a failure, which a later task's trigger rule may be waiting for."""

    def __init__(self) -> None:
        super().__init__()
        self.failed: list[str] = []  # or blocked

    @contextmanager
    def attempt(self, task: str) -> Iterator[None]:
        try:
            yield
        except Exception:  # noqa: BLE001
            self.happened.discard(task)
            self.failed.append(task)
            traceback.print_exc()

    def triggers(self, task: str, parents: Sequence[str], rule: str = "none_failed") -> bool:
        """Airflow's trigger rules, on parents that have all ended."""
        ran = sum(parent in self.happened for parent in parents)
        failed = sum(parent in self.failed for parent in parents)
        skipped = len(parents) - ran - failed
        met, blocks = {
            "all_success": (not failed and not skipped, failed),
            "all_failed": (not ran and not skipped, False),
            "all_done_min_one_success": (ran and not skipped, not skipped),
            "all_skipped": (not ran and not failed, False),
            "one_success": (ran, failed),
            "one_failed": (failed, False),
            "one_done": (ran or failed, False),
            "none_failed": (not failed, True),
            "none_failed_min_one_success": (ran and not failed, failed),
            "none_skipped": (not skipped, False),
        }.get(rule, (True, False))
        if parents and not met and blocks:
            self.failed.append(task)
        return bool(met or not parents)

    def finish(self) -> None:
        if self.failed:
            raise SystemExit(f"failed or blocked: {', '.join(self.failed)}")


def display(*values: object, **_: object) -> None:
    for value in values:
        print(repr(value))


def clear_output(wait: bool = False) -> None:
    """A log cannot be cleared."""


class Markup:
    def __init__(self, data: str) -> None:
        self.data = data

    def __repr__(self) -> str:
        return self.data


HTML = Markup
Latex = Markup
Markdown = Markup


class CapturedOutput:
    stdout = stderr = ""

    def show(self) -> None:
        sys.stdout.write(self.stdout)
        sys.stderr.write(self.stderr)

    __call__ = show


@contextmanager
def captured(stdout: bool = True, stderr: bool = True) -> Iterator[CapturedOutput]:
    """As `%%capture`."""
    output, out, err = CapturedOutput(), io.StringIO(), io.StringIO()
    with redirect_stdout(out if stdout else sys.stdout), redirect_stderr(err if stderr else sys.stderr):
        yield output
    output.stdout, output.stderr = out.getvalue(), err.getvalue()


def closes_figures(function: Callable[..., Any]) -> Callable[..., Any]:
    """A notebook closes its figures after each cell, so the next cell draws on a new one."""

    @wraps(function)
    def run(*inputs: Any, **named: Any) -> Any:
        try:
            return function(*inputs, **named)
        finally:
            if pyplot := sys.modules.get("matplotlib.pyplot"):
                pyplot.close("all")

    return run


SCRIPT_RESULT = "<result>"


def write_file(name: str, text: str, append: bool = False) -> None:
    """As `%%writefile`."""
    path = os.path.expanduser(name)
    print(("Appending to" if append else "Overwriting") if os.path.exists(path) else "Writing", path)
    with open(path, "a" if append else "w", encoding="utf-8") as file:
        file.write(text)


def set_folder(folder: str, quiet: bool = False) -> None:
    """As `%cd`."""
    os.chdir(os.path.expanduser(folder))
    if not quiet:
        print(os.getcwd())


def set_variable(name: str, value: str) -> None:
    """As `%env`."""
    os.environ[name] = value
    print(f"env: {name}={value}")


def run_script(path: str, /, **variables: Any) -> dict[str, Any]:
    """Run a file that sees these variables, and return its globals."""
    names = {"__name__": "__main__", "__file__": path, **variables}
    tree = ast.parse(Path(path).read_bytes(), path)
    if tree.body and isinstance(last := tree.body[-1], ast.Expr):
        keep = ast.Assign([ast.Name(SCRIPT_RESULT, ast.Store())], last.value)
        tree.body[-1] = ast.fix_missing_locations(ast.copy_location(keep, last))
    exec(compile(tree, path, "exec"), names)  # noqa: S102
    return names


@cache
def shared_runner() -> asyncio.Runner:
    runner = asyncio.Runner()
    atexit.register(runner.close)
    return runner


def on_event_loop(function: Callable[..., Any]) -> Callable[..., Any]:
    """Run a coroutine function to its end. As in a notebook, all of them share one loop."""

    @wraps(function)
    def run(*inputs: Any, **named: Any) -> Any:
        return shared_runner().run(function(*inputs, **named))

    return run


def stream_output(command: str | list[str], check: bool, **options: Any) -> str:
    """Show a command's output as it comes, and return the last line."""
    last = ""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, errors="replace", **options) as process:
        try:
            for last in process.stdout or ():
                sys.stdout.write(last)
            process.wait()
        finally:
            process.kill()  # after a time-out or an interrupt
    if check and process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command[0])
    return last.rstrip("\n")


def run_shell(command: str) -> None:
    """As `!command`, which does not fail the cell."""
    stream_output(command, False, shell=True, executable=os.environ.get("SHELL"), stderr=subprocess.STDOUT)


def run_program(program: str, script: str) -> None:
    """As `%%bash` and `%%sh`."""
    stream_output([program, "-c", script], True)


def run_bash(script: str, /, **variables: object) -> str:
    """Run a `bash` task. Variables reach it through the environment, and its last line is the result."""
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    return stream_output(["bash", "-eo", "pipefail", "-c", script], True, env=environment)


class ShellLines(list[str]):
    @property
    def s(self) -> str:
        return " ".join(self)

    @property
    def n(self) -> str:
        return "\n".join(self)


def shell_lines(command: str) -> ShellLines:
    """As `lines = !command`."""
    options: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
    done = subprocess.run(command, shell=True, executable=os.environ.get("SHELL"), check=False, **options)
    return ShellLines(done.stdout.splitlines())


@contextmanager
def timed() -> Iterator[None]:
    """As `%time`."""
    before, started = os.times(), time.perf_counter()
    yield
    user, system = os.times().user - before.user, os.times().system - before.system
    print(f"CPU times: user {user:.3g} s, sys: {system:.3g} s, total: {user + system:.3g} s")
    print(f"Wall time: {time.perf_counter() - started:.3g} s")


def time_loop(loop: Callable[[range], object], number: int = 0, repeat: int = 7) -> None:
    """As `%timeit`, given a function that runs the code once for each element of a range."""

    def seconds(count: int) -> float:
        started = time.perf_counter()
        loop(range(count))
        return time.perf_counter() - started

    number = number or next(10**power for power in range(10) if seconds(10**power) >= 0.2)
    times = [seconds(number) / number for _ in range(repeat)]
    spread = f"{statistics.mean(times):.3g} s ± {statistics.pstdev(times):.3g} s"
    print(f"{spread} per loop (mean ± std. dev. of {repeat} runs, {number:,} loops each)")


def time_it(function: Callable[[], object], number: int = 0, repeat: int = 7) -> None:
    def loop(loops: range) -> None:
        for _ in loops:
            function()

    time_loop(loop, number, repeat)


UNSET = ...  # passed for a variable that is not bound: it was deleted, or the line that binds it did not run


def share(namespace: dict[str, Any], /, **variables: Any) -> None:
    """Make variables global, for code that looks them up only when it is called."""
    namespace.update({name: value for name, value in variables.items() if value is not UNSET})


def uses_globals(function: Callable[..., Any]) -> Callable[..., Any]:
    """The globals that a task shares or binds last only while it runs. Classes stay, for `pickle` to find."""
    lock = RLock()  # it cannot be pickled, which also keeps the task in the process that has the globals

    @wraps(function)
    def run(*inputs: Any, **named: Any) -> Any:
        with lock:
            namespace = unwrap(function).__globals__
            before = set(namespace)
            try:
                return function(*inputs, **named)
            finally:
                for name in namespace.keys() - before:
                    if not isinstance(namespace[name], type):
                        del namespace[name]

    return run


sys.path.insert(0, str(FOLDER))  # for the modules beside the notebook

PARAMETERS = {
    "count": 3,
}


@retried(1)
@time_limited(300)
@uses_globals
def load(count):
    global numbers, rate
    numbers = list(range(1, count + 1))
    rate = 2

    def apply_rate(value):
        return value * rate
    return numbers, rate, apply_rate


@uses_globals
def mutate(numbers, apply_rate, rate):
    share(globals(), numbers=numbers, rate=rate)
    return mutate_body(apply_rate)


def mutate_body(apply_rate):
    global rate
    numbers.append(10)
    rate = 5
    print("rate", apply_rate(1))
    return rate, numbers


def squares(number):
    return number * number


def choose(squares):
    return "large" if sum(squares) > 100 else "small"


def large():
    size = "large"
    return size


def small():
    size = "small"
    return size


def join(size, squares, logical_date):
    print("join", size, squares, logical_date.tzinfo is not None)


def optional():
    print("optional")


def shout(size):
    return run_bash('echo "bash $size"', size=size)


def scripted(numbers):
    script_names = run_script("step.py", numbers=numbers)
    doubled = script_names["doubled"]
    return doubled


def write_note():
    write_file("note.txt", "written\n")


def shell(count, shout, doubled):
    set_variable("PIPELINE_MODE", "fast")
    run_shell(f"echo shell {count}")
    lines = shell_lines("cat note.txt")
    print("lines", list(lines), os.environ["PIPELINE_MODE"], shout, doubled)


def show_2():
    run_program("bash", "echo program\n")


@uses_globals
def timing(numbers):
    share(globals(), numbers=numbers)
    return timing_body()


def timing_body():
    with timed():
        total = sum(numbers)
    time_it(lambda: sum(numbers), number=1, repeat=1)
    print("total", total)
    return numbers


def make_maximum(numbers):
    with timed():
        maximum = max(numbers)
    return maximum


def show_3():
    with captured() as output:
        print("hidden")
    return output


@closes_figures
@on_event_loop
async def show(numbers, output, maximum):
    clear_output()
    display(HTML("<b>html</b>"), Markdown("*markdown*"), Latex("$x$"))
    plt.plot(numbers)
    plt.close("all")
    print("captured", output.stdout.strip(), maximum, await asyncio.sleep(0, "awaited"))


def finish():
    set_folder(".", quiet=True)
    print("finished", Path("note.txt").read_text().strip())


def main(**given):
    """Run every task in order."""
    os.chdir(FOLDER)
    given = PARAMETERS | given
    count = given["count"]
    [logical_date] = schedule_dates(given.get("logical_date"))
    run = TriggeredRun()
    rate = UNSET
    with run.attempt("load"):
        if run.allows("load"):
            numbers, rate, apply_rate = load(count)
    with run.attempt("mutate"):
        if run.triggers("mutate", parents=["load"]) and run.allows("mutate"):
            _, numbers = mutate(numbers, apply_rate, rate)
    with run.attempt("squares"):
        if run.triggers("squares", parents=["mutate"]) and run.allows("squares"):
            squares_result = map_over(squares, numbers)
    with run.attempt("choose"):
        if run.triggers("choose", parents=["squares"]) and run.allows("choose"):
            choose_result = choose(squares_result)
            run.choose("choose", choose_result, ["large", "small"])
    with run.attempt("large"):
        if run.triggers("large", parents=["choose"]) and run.allows("large", needs=[["choose chose large"]]):
            size = large()
    with run.attempt("small"):
        if run.triggers("small", parents=["choose"]) and run.allows("small", needs=[["choose chose small"]]):
            size = small()
    with run.attempt("join"):
        if run.triggers("join", parents=["squares", "large", "small"]) and run.allows(
            "join",
            needs=[
                ["large", "choose chose small"],
                ["small", "choose chose large"],
                ["small", "large"],
            ],
        ):
            join(size, squares_result, logical_date)
    with run.attempt("optional"):
        if run.allows("optional", when=lambda: count > 100):
            optional()
    with run.attempt("shout"):
        if run.triggers("shout", parents=["large", "small"]) and run.allows("shout", needs=[["small", "large"]]):
            shout_result = shout(size)
    with run.attempt("scripted"):
        if run.triggers("scripted", parents=["mutate"]) and run.allows("scripted"):
            doubled = scripted(numbers)
    with run.attempt("write_note"):
        if run.allows("write_note"):
            write_note()
    with run.attempt("shell"):
        if run.triggers("shell", parents=["shout", "scripted"]) and run.allows("shell", needs=[["shout"]]):
            shell(count, shout_result, doubled)
    with run.attempt("show_2"):
        if run.allows("show_2"):
            show_2()
    with run.attempt("timing"):
        if run.triggers("timing", parents=["mutate"]) and run.allows("timing"):
            numbers = timing(numbers)
    with run.attempt("make_maximum"):
        if run.triggers("make_maximum", parents=["timing"]) and run.allows("make_maximum"):
            maximum = make_maximum(numbers)
    with run.attempt("show_3"):
        if run.allows("show_3"):
            output = show_3()
    with run.attempt("show"):
        if run.triggers("show", parents=["timing", "make_maximum", "show_3"]) and run.allows("show"):
            show(numbers, output, maximum)
    with run.attempt("finish"):
        if run.triggers("finish", parents=["optional", "show"], rule="all_done") and run.allows("finish"):
            finish()
    run.finish()


if __name__ == "__main__":
    main(**parse_arguments({**PARAMETERS, "logical_date": None}))
