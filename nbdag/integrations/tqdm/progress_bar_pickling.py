"""Pickles a closed progress bar without its output streams.

`tqdm.auto.tqdm` is one class in a kernel and another class in a terminal. Either class is pickled under that
name, so that loading gives the class for the current process.
"""

from typing import Any

from nbdag.integrations import REDUCERS, UnpicklableValueError
from nbdag.serialization.class_aliases import CLASS_ALIASES
from nbdag.serialization.reconstructors import create_uninitialized_instance
from nbdag.serialization.reduction import Reduction

DISPLAY_ATTRIBUTES = frozenset({"fp", "sp", "disp", "container"})


def _reduce_progress_bar(bar: Any) -> Reduction:
    if not bar.disable:  # `close` sets `disable` to True.
        raise UnpicklableValueError("a progress bar that is still open")
    state = {name: value for name, value in vars(bar).items() if name not in DISPLAY_ATTRIBUTES}
    return create_uninitialized_instance, (type(bar),), state


REDUCERS.register("tqdm.tqdm", _reduce_progress_bar)
CLASS_ALIASES.register("tqdm.tqdm", ("tqdm.auto", "tqdm"))
