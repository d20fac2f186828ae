"""Loads the CSS files of this package."""

from functools import cache
from pathlib import Path


@cache
def load_style_sheet(name: str) -> str:
    return Path(__file__).with_name(f"{name}.css").read_text(encoding="utf-8")
