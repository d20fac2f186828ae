"""Parsing of valid task headers and of arbitrary text."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nbdag.core import graph
from nbdag.core.errors import NbdagError
from nbdag.core.header import TaskHeader, parse_header, split_header_and_body
from nbdag.core.limits import MAX_HEADER_CHARACTERS
from nbdag.core.options import OPTION_PARSERS, TaskOptions


@pytest.mark.parametrize(
    ("source", "line"),
    [
        ("%%task a deps=b\nx", "a deps=b"),
        ("\n\n%%task a\r\nx", "a"),
        ("# task: clean parallel\nx", "clean parallel"),
        ("#task:clean", "clean"),
        ("#| echo: false\n\n# task: clean\nx", "clean"),
        ("x\n# task: clean", None),
        ("# task: clean the data\nx", None),
        ("%%tasks a", None),
        ("x\n%%task a", None),
    ],
)
def test_split_header_and_body_recognizes_header_line(source, line):
    assert split_header_and_body(source)[0] == line


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("größe deps=a, b", TaskOptions(deps=("a", "b"))),
        (r'größe when="x == \"\n\""', TaskOptions(when=r'x == "\n"')),
        (r"größe files=my\ data,\\host\#1.csv", TaskOptions(files=("my data", r"\\host\#1.csv"))),
        ('größe when="x > 1" ttl=1.5m', TaskOptions(when="x > 1", ttl=90)),
        (
            r"größe files='my data/*.csv',C:\x.h5 bash  # why",
            TaskOptions(files=("my data/*.csv", r"C:\x.h5"), bash=True),
        ),
    ],
)
def test_parse_header_parses_options(line, options):
    assert parse_header(line) == TaskHeader("größe", options)


header_fragments = st.sampled_from(
    [*OPTION_PARSERS, "=", " ", ",", ":", '"', "'", "a", "1", "5s", "on", "#", "\\"]
) | st.text(max_size=3)


@settings(max_examples=1000)
@given(st.lists(header_fragments, max_size=12).map("".join))
def test_parse_header_raises_only_nbdag_error(text):
    try:
        assert parse_header(f"name {text}").name.startswith("name")
    except NbdagError as error:
        assert str(error)


def test_exceeding_header_or_node_limit_is_usage_error(shell, monkeypatch):
    assert "limited to" in shell.execute(f"%%task a deps={'b' * MAX_HEADER_CHARACTERS}\n1").error_message
    monkeypatch.setattr(graph, "MAX_NODES", 2)
    assert [shell.execute(f"%%task {name}\n1").error_name for name in "abc"] == ["", "", "UsageError"]


@pytest.mark.parametrize("name", ["गणना", "ข้อมูล", "คำนวณ"])
def test_any_identifier_names_a_task_and_binds_its_result(shell, name):
    outputs = shell.run_all(f"%%task {name}\n20 + 1\n%%task use deps={name}\nprint({name} * 2)")
    assert outputs[-1].stdout == "42\n"
    assert shell.get_states() == {name: "ran", "use": "ran"}


def test_comments_may_precede_magic_header(shell):
    shell.write_cells(["# Load the data\n\n# task: twice\n%%task load\nx = 1\n1 / 0"])
    assert "line 6" in shell.run_all()[0].traceback
    assert shell.get_states() == {"load": "failed"}


@pytest.mark.parametrize("first_line", ["%%task first", "y = 0"])
def test_header_inside_cell_is_reported(shell, first_line):
    output = shell.execute(f"{first_line}\nx = 1\n%%task second\nx = 2", "merged")
    assert "`%%task second` is in the middle of a cell" in output.error_message


@pytest.mark.parametrize(
    ("first_header", "second_header"),
    [("# task: first", "# task: second when=False"), ("%%task first bash", "%%task second bash")],
)
def test_second_header_with_options_is_reported(shell, first_header, second_header):
    output = shell.execute(f"{first_header}\nx=1\n\n{second_header}\nx=2", "merged")
    assert f"`{second_header}` is in the middle of a cell" in output.error_message


@pytest.mark.parametrize("code", ["# task: second", "# task: fix this", "'''\n# task: second parallel\n'''"])
def test_comment_or_string_that_resembles_header_is_accepted(shell, code):
    assert shell.execute(f"# task: first\nx = 1\n{code}\nprint(x)").stdout == "1\n"


def test_parse_header_accepts_hyphens_with_combining_marks():
    assert parse_header("कुल-योग parallel").name == "कुल-योग"
