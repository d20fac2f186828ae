import random
from itertools import batched, combinations, pairwise

import pytest

from nbdag.render.geometry import COMPACT_STYLE, DETAILED_STYLE
from nbdag.render.layout import compute_layout
from nbdag.render.outline import Section
from nbdag.render.task_graph import Edge, TaskGraph, format_edge_label


def make_random_task_graph(task_count, seed):
    rng = random.Random(seed)
    tasks = tuple(f"{'long_' * rng.randrange(8)}{index}" for index in range(task_count))
    edges = [
        Edge(parent, task, ("df",) * rng.randrange(3))
        for index, task in enumerate(tasks)
        for parent in rng.sample(tasks[:index], min(index, rng.randrange(3)))
    ]
    return TaskGraph(tasks, tuple(edges))


def make_chain(task_count):
    tasks = tuple(f"step_{index}" for index in range(task_count))
    return TaskGraph(tasks, tuple(Edge(parent, child, ("df",)) for parent, child in pairwise(tasks)))


def is_point_on_box(box, point):
    return box.x - 3 <= point[0] <= box.x + box.width + 3 and box.y - 3 <= point[1] <= box.y + box.height + 3


@pytest.mark.parametrize("max_width", [380, 980])
@pytest.mark.parametrize("has_sections", [False, True])
@pytest.mark.parametrize(
    ("task_count", "seed"), [(count, seed) for count in (1, 6, 40, 200) for seed in range(3)]
)
def test_layout_has_disjoint_boxes_within_max_width_and_edges_end_on_boxes(
    task_count, seed, has_sections, max_width
):
    task_graph = make_random_task_graph(task_count, seed)
    if has_sections:
        sections = (Section("title", tasks) for tasks in batched(task_graph.tasks, 15, strict=False))
        task_graph = task_graph._replace(sections=tuple(sections))
    layout = compute_layout(task_graph, max_width)
    block = layout.block
    assert block.width <= max_width and block.boxes.keys() == set(task_graph.tasks)
    for box in block.boxes.values():
        assert 0 <= box.x <= block.width - box.width and 0 <= box.y <= block.height - box.height
    for a, b in combinations(block.boxes.values(), 2):
        assert abs(a.y - b.y) >= a.height or a.x + a.width <= b.x or b.x + b.width <= a.x
    for edge in task_graph.edges:
        points = block.routes[edge].points
        assert is_point_on_box(block.boxes[edge.parent], points[0])
        assert is_point_on_box(block.boxes[edge.child], points[-1])
    for section, top, height in layout.bands:
        assert all(top < block.boxes[task].y < top + height for task in section.tasks)


def test_layout_is_detailed_only_for_small_graph():
    assert compute_layout(make_chain(4), 980).style is DETAILED_STYLE
    assert compute_layout(make_chain(40), 980).style is COMPACT_STYLE


def test_layout_wraps_long_chain():
    block = compute_layout(make_chain(60), 980).block
    assert block.height < 500 and all(route.is_routed for route in block.routes.values())


def test_edge_label_counts_omitted_names():
    assert format_edge_label(["X_train", "X_test", "y_train", "y_test"]) == "X_train, X_test +2"


def test_layout_packs_components_in_notebook_order():
    """The graph resembles a converted notebook: one wide component and many small ones."""
    fan_out_edges = [Edge("load", f"look{index}", ("df",)) for index in range(20)]
    isolated_edges = [Edge(f"make{index}", f"show{index}", ("x",)) for index in range(30)]
    tasks = dict.fromkeys(task for edge in fan_out_edges + isolated_edges for task in edge[:2])
    block = compute_layout(TaskGraph(tuple(tasks), tuple(fan_out_edges + isolated_edges)), 980).block
    corners = [block.boxes[edge.parent][1::-1] for edge in (fan_out_edges[0], *isolated_edges)]
    assert corners == sorted(corners) and block.height < 800
