"""Lays out a small connected graph with Graphviz, which routes edges around nodes.

Graphviz receives numbered boxes and no text, so it loads no fonts and task names need no escaping.
"""

from functools import lru_cache

from nbdag.render.geometry import DETAILED_STYLE, Block, EdgeRoute, NodeBox, NodeStyle, Point
from nbdag.render.task_graph import TaskGraph, format_edge_label

POINTS_PER_INCH = 72


# Layouts are cached, because an edit usually changes only one component of the graph.
@lru_cache(maxsize=512)
def compute_graphviz_layout(component: TaskGraph, style: NodeStyle, is_horizontal: bool) -> Block:
    import pygraphviz

    graph = pygraphviz.AGraph(string=_build_dot_source(component, style, is_horizontal))
    graph.layout("dot")
    width, height = map(float, graph.graph_attr["bb"].split(",")[2:])

    def parse_point(text: str) -> Point:
        x, y = map(float, text.split(","))
        return x, height - y

    block = Block(width, height)
    for task, node in zip(component.tasks, graph.nodes(), strict=True):
        (x, y), node_width = parse_point(node.attr["pos"]), style.compute_width(task)
        block.boxes[task] = NodeBox(x - node_width / 2, y - style.height / 2, node_width, style.height)
    edges = {(edge.parent, edge.child): edge for edge in component.edges}
    for dot_edge in graph.edges():
        points = [parse_point(text) for text in dot_edge.attr["pos"].split()]
        label = dot_edge.attr["lp"]
        edge = edges[component.tasks[int(dot_edge[0])], component.tasks[int(dot_edge[1])]]
        block.routes[edge] = EdgeRoute(
            points, parse_point(label) if label else points[len(points) // 2], True
        )
    return block


def _build_dot_source(component: TaskGraph, style: NodeStyle, is_horizontal: bool) -> str:
    indexes = {task: index for index, task in enumerate(component.tasks)}
    direction = "LR" if is_horizontal else "TB"
    lines = [
        f"graph [rankdir={direction} nodesep={style.node_gap / POINTS_PER_INCH:.3f}]",
        f"graph [ranksep={style.rank_gap / POINTS_PER_INCH:.3f}] edge [dir=none]",
        f'node [shape=box fixedsize=true label="" height={style.height / POINTS_PER_INCH:.3f}]',
        *(
            f"{index} [width={style.compute_width(task) / POINTS_PER_INCH:.3f}]"
            for task, index in indexes.items()
        ),
    ]
    for parent, child, names in component.edges:
        label_width = 6.2 * len(format_edge_label(names)) + 8
        spacer = f'<td fixedsize="true" width="{label_width:.0f}" height="16"></td>'
        label = f'[label=<<table border="0" cellspacing="0"><tr>{spacer}</tr></table>>]'
        lines.append(
            f"{indexes[parent]} -> {indexes[child]} {label if style is DETAILED_STYLE and names else ''}"
        )
    return "digraph {\n" + "\n".join(lines) + "\n}"
