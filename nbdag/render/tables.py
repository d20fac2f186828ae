"""Formats rows of text as a plain-text or HTML table."""

from collections.abc import Sequence

from nbdag.render.status_line import escape_html

Rows = Sequence[Sequence[str]]


def format_text_table(headings: Sequence[str], rows: Rows) -> str:
    """Return aligned columns. Rows never wrap, so that `grep` finds a task and its reason on one line."""
    from rich.cells import cell_len, set_cell_size

    lines = [headings, *rows]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(set_cell_size, line, widths, strict=True)).rstrip() for line in lines)


def format_html_table(headings: Sequence[str], rows: Rows) -> str:
    def render_cells(tag: str, cells: Sequence[str]) -> str:
        return "".join(f'<{tag} style="text-align:left">{escape_html(cell)}</{tag}>' for cell in cells)

    body = "".join(f"<tr>{render_cells('td', cells)}</tr>" for cells in rows)
    return f"<table><thead><tr>{render_cells('th', headings)}</tr></thead><tbody>{body}</tbody></table>"
