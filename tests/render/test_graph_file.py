import ast
from xml.etree import ElementTree

import pygraphviz
import pytest

from nbdag.analysis.cell_parser import parse_cell
from nbdag.analysis.def_use import DefUse
from nbdag.core.graph import Graph
from nbdag.core.node import Node
from nbdag.core.options import TaskOptions
from nbdag.core.reasons.scheduling import TaskTerminated
from nbdag.core.states import TaskState, TaskStatus
from nbdag.render.graph_file import render_graph_file
from nbdag.render.outline import Heading

SPECIAL_NAMES = ['<script>"x"</script>', "a:b", "back\\", "node", "é & 数"]


def write_graph(graph, statuses, path):
    path.write_bytes(render_graph_file(graph, statuses, path))


@pytest.fixture
def special_names_graph():
    nodes = [
        Node(name, DefUse(), options=TaskOptions(deps=tuple(SPECIAL_NAMES[:index])))
        for index, name in enumerate(SPECIAL_NAMES)
    ]
    return Graph(nodes), dict.fromkeys(
        SPECIAL_NAMES, TaskStatus(TaskState.FAILED, TaskTerminated("</svg><img src=x>"))
    )


def test_svg_contains_task_states_and_edge_labels(tmp_path):
    cells = ("%%task load\ndf = 1", "n = df + 1", "%%task show\nn")
    graph = Graph(parse_cell(cell, "#plain", ast.parse)[0] for cell in cells)
    write_graph(graph, {"load": TaskStatus(TaskState.RAN)}, tmp_path / "g.svg")
    svg = ElementTree.parse(tmp_path / "g.svg")
    states = {node.get("data-task"): node.get("data-state") for node in svg.iterfind("*[@data-task]")}
    assert states == {"load": "ran", "show": "pending"}
    assert svg.find("*[@data-from='load'][@data-to='show']/{*}text").text == "df"


def test_svg_escapes_task_names(tmp_path, special_names_graph):
    write_graph(*special_names_graph, tmp_path / "g.svg")
    svg = ElementTree.parse(tmp_path / "g.svg")
    assert [text.text for text in svg.iterfind(".//*[@class='nbdag-name']")] == SPECIAL_NAMES


def test_html_escapes_task_names_and_has_no_external_resources(tmp_path, special_names_graph):
    write_graph(*special_names_graph, tmp_path / "g.html")
    page = (tmp_path / "g.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page
    assert not [markup for markup in ("<script", "<img", "<link", "url(", "@import") if markup in page]


def test_dot_escapes_task_names(tmp_path, special_names_graph):
    write_graph(*special_names_graph, tmp_path / "g.dot")
    dot = pygraphviz.AGraph(str(tmp_path / "g.dot"))
    assert (dot.number_of_nodes(), dot.number_of_edges()) == (5, 10)


def test_png_rendering_prints_nothing(tmp_path, special_names_graph, capfd):
    write_graph(*special_names_graph, tmp_path / "g.PNG")
    assert (tmp_path / "g.PNG").read_bytes().startswith(b"\x89PNG")
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("suffix", [".svg", ".png", ".dot", ".html"])
def test_render_graph_file_accepts_empty_graph(tmp_path, suffix):
    write_graph(Graph(), {}, tmp_path / f"g{suffix}")
    assert (tmp_path / f"g{suffix}").stat().st_size > 0


def test_graph_files_show_headings_as_text(tmp_path):
    names = [f"t{index}" for index in range(20)]
    graph = Graph(Node(name, DefUse(), options=TaskOptions()) for name in names)
    titles = ['<img src="x"> & \\N', "Train"]
    outline = (Heading(2, titles[0]), *names[:10], Heading(2, titles[1]), *names[10:])
    svg = ElementTree.fromstring(render_graph_file(graph, {}, tmp_path / "g.svg", outline))
    assert [text.text for text in svg.iterfind(".//*[@class='nbdag-section-title']")] == titles
    dot = pygraphviz.AGraph(string=render_graph_file(graph, {}, tmp_path / "g.dot", outline).decode())
    assert [cluster.nodes() for cluster in dot.subgraphs()] == [names[:10], names[10:]]
    assert render_graph_file(graph, {}, tmp_path / "g.png", outline).startswith(b"\x89PNG")
