"""Copies one `Tokenizer`'s native state into another, so that a restore can repeat a task's mutation.

Calling a tokenizer mutates it, by storing the call's padding and truncation settings.
"""

from typing import Any

from nbdag.integrations import STATE_OVERWRITERS


def _overwrite_tokenizer(target: Any, source: Any) -> None:
    target.__setstate__(source.__getstate__())


STATE_OVERWRITERS.register("tokenizers.Tokenizer", _overwrite_tokenizer)
