import pytest

from nbdag.render.outline import LEADING_SECTION_TITLE, Heading, build_outline, find_sections


@pytest.mark.parametrize(
    ("markdown", "expected"),
    [
        ("## **Load** `raw` [data](x.html) <a id='load'></a>", [Heading(2, "Load raw data")]),
        ("Train\n---\ntext\n# a < b &amp; c\x07", [Heading(2, "Train"), Heading(1, "a < b & c")]),
        ("```\n# a comment\n```\n#hashtag\n\n#", []),
    ],
)
def test_build_outline_reads_headings_as_plain_text(markdown, expected):
    cells = [("markdown", markdown), ("code", "# a comment"), ("code", "%%task load ttl=1h\nx = 1")]
    assert build_outline(cells) == (*expected, "load")


def test_find_sections_uses_highest_level_that_divides_tasks():
    outline = (
        *("a", Heading(1, "Title"), Heading(2, "Load"), "b", Heading(3, "Detail"), "c"),
        *(Heading(2, "Empty"), Heading(2, "Load"), "d"),
    )
    assert find_sections(outline, ["a", "b", "unsaved", "c", "d"]) == (
        (LEADING_SECTION_TITLE, ("a",)),
        ("Load", ("b", "unsaved", "c")),
        ("Load", ("d",)),
    )


def test_find_sections_ignores_single_title():
    assert find_sections((Heading(1, "Title"), "a", "b"), ["a", "b"]) == ()
