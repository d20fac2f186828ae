"""Parameter values in YAML are read according to the parameters' defaults."""

import pytest

from nbdag.core.errors import NbdagError
from nbdag.notebook.parameters import infer_parameter_defaults
from nbdag.notebook.yaml_values import parse_yaml
from tests.notebook.test_parameters import build_notebook_with_parameters


def parse_with_defaults(source, text):
    return parse_yaml(text, "p.yaml", infer_parameter_defaults(build_notebook_with_parameters(source)))


@pytest.mark.parametrize(
    ("source", "text", "expected"),
    [
        ("x = os.environ.get('X', 'SE')", "NO", "NO"),
        ("x = today.strftime('%Y')", "2024", "2024"),
        ("x, y = 'SE', 1", "NO", "NO"),
        ("x: str | None = None", "1.10", "1.10"),
        ("x: list[str] = []", "[NO, 1]", ["NO", "1"]),
        ("x = {'SE'}", "[NO]", ["NO"]),
        ("x = {'SE': 'a'}", "{NO: 1}", {"NO": "1"}),
        ("x = {'time': 'a', 'count': 1}", "{<<: {time: 1.10}, count: 2}", {"time": "1.10", "count": 2}),
        ("x = None", "[12:30, 01234, 1234, no, 1e3]", ["12:30", "01234", 1234, False, 1000.0]),
        ("x = [1]", "[07, 08, 0, 0.5, 0x10]", [7, 8, 0, 0.5, 16]),
        ("x = True", "NO", False),
        ("x = {'count': 1, 'label': 'a'}", "{count: &n 5, label: *n}", {"count": 5, "label": "5"}),
    ],
)
def test_default_decides_type_of_unquoted_scalar(source, text, expected):
    assert repr(parse_with_defaults(source, f"x: {text}")["x"]) == repr(expected)


@pytest.mark.parametrize(
    ("source", "text", "message"),
    [
        ("x = []", "[NO]", "line 1: NO may be text or a boolean"),
        ("x = 1", "010", "line 1: the number is ambiguous"),
        ("x = 0.5", "0,5", "line 1: the number is ambiguous"),
        ("x = 1", "1\nx: 2", "line 2: the key 'x' occurs a second time"),
        ("x = 1", "1\n---\nx: 2", "line 2: a second document"),
        ("x = 1", "1\ny:\xa02\nz: 3", "non-breaking space"),
        ("x = 1", "!!int one", "malformed number"),
    ],
)
def test_ambiguous_value_is_rejected_with_cause(source, text, message):
    with pytest.raises(NbdagError, match=message):
        parse_with_defaults(source, f"x: {text}")


def test_cyclic_alias_is_parsed():
    values = parse_yaml("&items [*items]", "p.yaml")
    assert values[0] is values
