"""Replacements for `%time` and `%timeit`."""

import contextlib
import os
import statistics
import time
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def timed() -> Iterator[None]:
    """Print the CPU time and wall time of the block, like `%time`."""
    start_times, start_time = os.times(), time.perf_counter()
    yield
    user = os.times().user - start_times.user
    system = os.times().system - start_times.system
    total = user + system
    print(f"CPU times: user {user:.3g} s, sys: {system:.3g} s, total: {total:.3g} s")
    print(f"Wall time: {time.perf_counter() - start_time:.3g} s")


def time_loop(
    loop: Callable[[range], object], number: int = 0, repeat: int = 7
) -> None:
    """Time `loop` like `%timeit`. `loop` runs the code once per item of its range."""

    def measure_seconds(loop_count: int) -> float:
        start_time = time.perf_counter()
        loop(range(loop_count))
        return time.perf_counter() - start_time

    number = number or next(
        10**power for power in range(10) if measure_seconds(10**power) >= 0.2
    )
    durations = [measure_seconds(number) / number for _ in range(repeat)]
    summary = (
        f"{statistics.mean(durations):.3g} s ± {statistics.pstdev(durations):.3g} s"
    )
    print(
        f"{summary} per loop (mean ± std. dev. of {repeat} runs, {number:,} loops each)"
    )


def time_it(function: Callable[[], object], number: int = 0, repeat: int = 7) -> None:
    """Time calls of `function`, like `%timeit`."""

    def loop(loops: range) -> None:
        for _ in loops:
            function()

    time_loop(loop, number, repeat)
