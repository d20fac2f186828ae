"""Extracts from markdown cells what an export keeps of them: headings, and short descriptions."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise, takewhile

from markdown_it import MarkdownIt
from markdown_it.token import Token

from nbdag.export.cells.block import UNTITLED_SECTION, Section
from nbdag.notebook.files import Notebook, NotebookCell

MAX_DESCRIPTION_CHARACTERS = 240
# Text that matches this pattern is narrative: it addresses the reader, or refers to other parts of the
# notebook ("as we saw above"). Narrative would make no sense as a docstring in the exported file.
NARRATIVE_PATTERN = re.compile(
    r"\b(I|we|us|our|let['’]?s|you|your|readers?|notebook|cells?|above|below|"
    r"following|previous\w*|here|now|for example)\b"
    r"|^(also|and|but|or|so|then|thus|however|this|that|these|it|as|note|notice|similarly)\b"
    r"|[!?$]|\.\.\.",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class MarkdownSummary:
    headings: list[str]
    # Element 0 comes from the text before the first heading, and element `i + 1` from the text under
    # `headings[i]`. An element is "" unless that text is one short paragraph that is not narrative.
    descriptions: list[str]


def iter_described_cells(notebook: Notebook) -> Iterator[tuple[int, NotebookCell, Section, str]]:
    """Yield the index, the cell, the section and the description of each non-empty code cell."""
    section, markdown_sources = UNTITLED_SECTION, []
    is_first_cell, is_tutorial = True, _is_tutorial(notebook)
    for cell_index, cell in enumerate(notebook.cells):
        if cell.kind == "markdown":
            markdown_sources.append(cell.source)
        elif cell.kind == "code" and cell.source.strip():
            summary = _summarize_markdown("\n\n".join(markdown_sources))
            # The first heading above the code is the notebook's title, which `extract_introduction` returns.
            is_introduction = is_first_cell and len(summary.headings) == 1
            if summary.headings and not is_introduction:
                section = Section(summary.headings[-1])
            yield (
                cell_index,
                cell,
                section,
                "" if is_introduction or is_tutorial else summary.descriptions[-1],
            )
            markdown_sources, is_first_cell = [], False


def extract_introduction(notebook: Notebook) -> str:
    """Return the first heading above the code of `notebook`, followed by the description under it."""
    leading_cells = takewhile(lambda cell: cell.kind != "code" or not cell.source.strip(), notebook.cells)
    summary = _summarize_markdown(
        "\n\n".join(cell.source for cell in leading_cells if cell.kind == "markdown")
    )
    return "\n\n".join(filter(None, [*summary.headings[:1], *summary.descriptions[1:2]]))


def _is_tutorial(notebook: Notebook) -> bool:
    """Return whether fewer than half of the prose cells of `notebook` yield a description.

    A prose cell is a markdown cell that does not start with a heading. The prose of such a notebook is
    assumed to be a continuous text, whose paragraphs would make no sense as separate docstrings.
    """
    texts = [
        cell.source for cell in notebook.cells if cell.kind == "markdown" and not cell.source.startswith("#")
    ]
    description_count = sum(any(_summarize_markdown(text).descriptions) for text in texts)
    return description_count < len(texts) / 2


def _summarize_markdown(markdown: str) -> MarkdownSummary:
    headings = []
    paragraph_lists: list[list[str]] = [[]]
    for opening, token in pairwise(_get_parser().parse(markdown) if markdown else ()):
        if token.type != "inline" or not (text := _extract_text(token)):
            continue
        if opening.type == "heading_open":
            headings.append(text.replace("`", ""))
            paragraph_lists.append([])
        else:
            paragraph_lists[-1].append(text)
    return MarkdownSummary(headings, [*map(_select_description, paragraph_lists)])


def _select_description(paragraphs: list[str]) -> str:
    """Return the text to use as a description, or an empty string if there is none.

    `paragraphs` must hold exactly one paragraph, which is short and does not match `NARRATIVE_PATTERN`.
    """
    if len(paragraphs) != 1 or len(text := paragraphs[0]) > MAX_DESCRIPTION_CHARACTERS:
        return ""
    return "" if NARRATIVE_PATTERN.search(text) else re.sub(r":$", ".", text)


@cache
def _get_parser() -> MarkdownIt:
    return MarkdownIt()


def _extract_text(inline_token: Token) -> str:
    """Return the text of `inline_token` without its links' targets, its images and its HTML."""
    templates = {"text": "{}", "code_inline": "`{}`", "softbreak": " ", "hardbreak": " "}
    fragments = (templates.get(child.type, "").format(child.content) for child in inline_token.children or ())
    return " ".join("".join(fragments).split())
