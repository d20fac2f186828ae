"""Values of many small objects, each with a task that produces the value and a task that uses it."""

from typing import NamedTuple


class ObjectCase(NamedTuple):
    title: str
    definitions: str
    producer: str  # This expression is bound to `value`.
    reader: str


POINT = "class Point:\n    def __init__(self, x, y):\n        self.x, self.y = x, y"
POINTS = "[Point(i, i / 2) for i in range(700_000)]"
ROWS = "[{'id': i, 'name': f'name {i}', 'score': i / 2} for i in range(1_000_000)]"
PANDAS = "import pandas as pd"
DATACLASS = "import dataclasses\n@dataclasses.dataclass\nclass Row:\n    index: int\n    tags: list"
TREE = f"""{POINT}
def build(depth):
    return depth and Point(build(depth - 1), build(depth - 1))
def count(node):
    return node and 1 + count(node.x) + count(node.y)"""
WORKBOOK = """pd.ExcelWriter('out.xlsx')
pd.DataFrame({'a': range(20_000), 'b': 'text', 'c': 0.5}).to_excel(value)
value.close()"""

OBJECT_CASES = {
    "instances": ObjectCase("700,000 instances, read", POINT, POINTS, "print(sum(p.x for p in value))"),
    "reversed": ObjectCase("… their list reversed", POINT, POINTS, "value.reverse()"),
    "mutated": ObjectCase("… each of them mutated", POINT, POINTS, "for p in value:\n    p.x += 1"),
    "unseeded": ObjectCase(
        "300,000 instances with unseeded draws",
        f"import random\n{POINT}",
        "[Point(random.random(), i) for i in range(300_000)]",
        "print(len(value))",
    ),
    "filled": ObjectCase(
        "500,000 instances, appended by the second task",
        POINT,
        "[]",
        "for i in range(500_000):\n    value.append(Point(i, i))",
    ),
    "memoized": ObjectCase(
        "500,000 memoized results",
        "import functools",
        "functools.cache(lambda i, j: i * j / 2)",
        "print(sum(value(i, j) for i in range(500) for j in range(1000)))",
    ),
    "dicts": ObjectCase("1,000,000 dicts, read", "", ROWS, "print(sum(row['id'] for row in value))"),
    "library": ObjectCase("… passed to pandas", PANDAS, ROWS, "print(pd.DataFrame(value).shape)"),
    "json": ObjectCase("… passed to `json.dumps`", "import json", ROWS, "print(len(json.dumps(value)))"),
    "tuples": ObjectCase(
        "a set of 700,000 tuples", "", "{(i, str(i)) for i in range(700_000)}", "print(max(value))"
    ),
    "fractions": ObjectCase(
        "a `Counter` of 400,000 fractions",
        "from collections import Counter\nfrom fractions import Fraction",
        "Counter({i: Fraction(i, 7) for i in range(400_000)})",
        "print(sum(value.values()))",
    ),
    "lists": ObjectCase(
        "1,000,000 nested lists",
        "",
        "[[[i, j] for j in range(1000)] for i in range(1000)]",
        "print(sum(map(len, value)))",
    ),
    "dataclasses": ObjectCase(
        "300,000 dataclasses that hold lists",
        DATACLASS,
        "[Row(i, ['a', i]) for i in range(300_000)]",
        "print(sum(len(row.tags) for row in value))",
    ),
    "tree": ObjectCase("a binary tree of depth 19", TREE, "build(19)", "print(count(value))"),
    "graph": ObjectCase(
        "a networkx graph of 90,000 nodes",
        "import networkx as nx",
        "nx.grid_2d_graph(300, 300)",
        "print(value.number_of_edges())",
    ),
    "arrays": ObjectCase(
        "100,000 small arrays",
        "import numpy as np",
        "[np.arange(8) + i for i in range(100_000)]",
        "print(sum(array.sum() for array in value))",
    ),
    "string_frame": ObjectCase(
        "1,000,000 strings in an object column",
        PANDAS,
        "pd.DataFrame({'s': [f'name {i}' for i in range(1_000_000)]}, dtype=object)",
        "print(value['s'].map(len).sum())",
    ),
    "list_frame": ObjectCase(
        "500,000 lists in an object column",
        PANDAS,
        "pd.DataFrame({'s': [f'name {i}'.split() for i in range(500_000)]})",
        "print(value['s'].map(len).sum())",
    ),
    "instance_frame": ObjectCase(
        "200,000 instances in an object column",
        f"{PANDAS}\n{POINT}",
        "pd.Series([Point(i, i) for i in range(200_000)])",
        "print(value.map(lambda point: point.x).sum())",
    ),
    "elements": ObjectCase(
        "an XML tree of 100,000 elements",
        "from xml.etree import ElementTree",
        "ElementTree.fromstring('<a>' + '<b>text</b>' * 100_000 + '</a>')",
        "print(len(value.findall('b')))",
    ),
    "syntax": ObjectCase(
        "the syntax tree of 20,000 statements",
        "import ast",
        "ast.parse('total = price * count + 1\\n' * 20_000)",
        "print(sum(1 for _ in ast.walk(value)))",
    ),
    "soup": ObjectCase(
        "a BeautifulSoup tree of 20,000 tags",
        "from bs4 import BeautifulSoup",
        "BeautifulSoup('<p>text</p>' * 20_000, 'html.parser')",
        "print(len(value.find_all('p')))",
    ),
    "tensors": ObjectCase(
        "30,000 small tensors",
        "import torch",
        "[torch.arange(8) + i for i in range(30_000)]",
        "print(sum(tensor.sum() for tensor in value))",
    ),
    "frames": ObjectCase(
        "3,000 small frames",
        PANDAS,
        "[pd.DataFrame({'a': [i, 2], 'b': [0.5, 1]}) for i in range(3000)]",
        "print(sum(frame['a'].sum() for frame in value))",
    ),
    "sparse_dict": ObjectCase(
        "3,000 small sparse matrices in a dict",
        "from scipy import sparse",
        "{i: sparse.eye_array(20, format='csr') * i for i in range(3000)}",
        "print(sum(matrix.sum() for matrix in value.values()))",
    ),
    "geometries": ObjectCase(
        "50,000 Shapely points",
        "import shapely",
        "[shapely.Point(i, i) for i in range(50_000)]",
        "print(sum(point.x for point in value))",
    ),
    "measured": ObjectCase(
        "… passed to a function of their library",
        "import shapely",
        "[shapely.Point(i, i) for i in range(50_000)]",
        "print(shapely.total_bounds(value))",
    ),
    "images": ObjectCase(
        "20,000 small images",
        "from PIL import Image",
        "[Image.new('L', (8, 8), i % 255) for i in range(20_000)]",
        "print(sum(image.getpixel((0, 0)) for image in value))",
    ),
    "models": ObjectCase(
        "100,000 pydantic models",
        "import pydantic\nclass Row(pydantic.BaseModel):\n    index: int\n    name: str",
        "[Row(index=i, name='a') for i in range(100_000)]",
        "print(sum(row.index for row in value))",
    ),
    "datetimes": ObjectCase(
        "500,000 datetimes with a time zone",
        "from datetime import UTC, datetime",
        "[datetime.fromtimestamp(i, UTC) for i in range(500_000)]",
        "print(max(value))",
    ),
    "deque": ObjectCase(
        "a `deque` of 1,000,000 tuples",
        "from collections import deque",
        "deque((i, str(i)) for i in range(1_000_000))",
        "print(sum(i for i, _ in value))",
    ),
    "defaultdict": ObjectCase(
        "a `defaultdict` of 500,000 lists",
        "from collections import defaultdict",
        "defaultdict(list, {i: [i, str(i)] for i in range(500_000)})",
        "print(sum(len(value[i]) for i in range(500_000)))",
    ),
    "sparse": ObjectCase(
        "a sparse matrix of 5,000,000 entries",
        "from scipy import sparse",
        "sparse.random_array((100_000, 100_000), density=0.0005, format='csr', rng=0)",
        "print(value.sum())",
    ),
    "text": ObjectCase(
        "a string of 50 MB", "", "' '.join(map(str, range(6_400_000)))", "print(value.count('99'))"
    ),
    "workbook": ObjectCase("an `ExcelWriter` of 80,000 cells", PANDAS, WORKBOOK, "print(1)"),
}
