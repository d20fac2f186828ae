"""Divides a notebook's tasks into sections by its markdown headings."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from nbdag.core.header import find_task_name

LEADING_SECTION_TITLE = "Start of the notebook"
MAX_SECTION_TASKS = 60  # a larger section is divided by the next level of headings


class Heading(NamedTuple):
    level: int
    title: str


class Section(NamedTuple):
    title: str
    tasks: tuple[str, ...]


Outline = tuple[Heading | str, ...]  # headings and task names, in notebook order


def build_outline(cells: Iterable[tuple[str, str]]) -> Outline:
    """Return the outline of `cells`, each of which is a cell type and a source."""
    entries: list[Heading | str] = []
    for kind, source in cells:
        if kind == "markdown":
            entries += _parse_headings(source)
        elif kind == "code" and (name := find_task_name(source)):
            entries.append(name)
    return tuple(entries)


def find_sections(outline: Outline, tasks: Sequence[str]) -> tuple[Section, ...]:
    """Partition `tasks` into sections at the headings of `outline`. Return () if no heading separates them.

    Top-level headings are tried first. Deeper levels are added until at least two sections have a heading and
    no section has more than `MAX_SECTION_TASKS` tasks.
    """
    sections: tuple[Section, ...] = ()
    for level in sorted({entry.level for entry in outline if isinstance(entry, Heading)}):
        if len(candidates := _split_at_level(outline, tasks, level)) > 1:
            sections = candidates
            titled_sections = [section for section in sections if section.title != LEADING_SECTION_TITLE]
            if len(titled_sections) > 1 and all(len(s.tasks) <= MAX_SECTION_TASKS for s in sections):
                break
    return sections


def _split_at_level(outline: Outline, tasks: Sequence[str], level: int) -> tuple[Section, ...]:
    titles = [LEADING_SECTION_TITLE]
    section_indexes: dict[str, int] = {}
    for entry in outline:
        if isinstance(entry, str):
            section_indexes[entry] = len(titles) - 1
        elif entry.level <= level:
            titles.append(entry.title)
    members: list[list[str]] = [[] for _ in titles]
    index = 0
    for task in tasks:
        # A task that `outline` lacks goes into the section of the preceding task.
        index = section_indexes.get(task, index)
        members[index].append(task)
    return tuple(Section(title, tuple(names)) for title, names in zip(titles, members, strict=True) if names)


@lru_cache(maxsize=1024)
def _parse_headings(markdown: str) -> tuple[Heading, ...]:
    """Return the headings of `markdown`, with their titles as plain text."""
    from markdown_it import MarkdownIt

    tokens = MarkdownIt().parse(markdown)
    headings = []
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            children = tokens[index + 1].children or ()
            title = "".join(
                child.content if child.type in {"text", "code_inline"} else " " * (child.type == "softbreak")
                for child in children
            )
            # XML, and therefore an SVG file, cannot contain control characters.
            if title := "".join(filter(str.isprintable, " ".join(title.split()))):
                headings.append(Heading(int(token.tag[1]), title))
    return tuple(headings)
