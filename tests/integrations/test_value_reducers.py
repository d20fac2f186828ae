"""Integrations preserve or reject the values whose own pickle loses state."""

import collections

import numpy as np
import openpyxl
import pandas as pd
import pint
import plotly.express as px
import pytest
import statsmodels.formula.api as smf
import sympy
from PIL import Image

from nbdag.serialization.payloads import SerializationError
from tests.support.sample_values import compute_fingerprint, round_trip_value, round_trip_values

OTHER_NAN = float("nan")


@pytest.mark.parametrize("n", [1, 20_000])
@pytest.mark.parametrize(
    "create_container",
    [
        list,
        tuple,
        lambda items: pd.Series(items, dtype=object),
        lambda items: np.array([*items, *map(str, range(40 * len(items)))], object),
    ],
)
def test_numpy_nan_keeps_identity_in_containers(create_container, n):
    value = create_container(["a", np.nan, OTHER_NAN] * n)
    copy = round_trip_value(value)
    assert [item is np.nan for item in copy] == [item is np.nan for item in value]
    assert compute_fingerprint(copy) == compute_fingerprint(value)


def test_numpy_nan_keeps_identity_as_key_and_variable():
    codes = {np.nan: 1}
    loaded = round_trip_values({"codes": codes, "both": [codes, {"a", np.nan}], "alone": np.nan})
    assert loaded["codes"][np.nan] == 1 and np.nan in loaded["both"][1] and loaded["alone"] is np.nan
    assert compute_fingerprint(np.nan) != compute_fingerprint(OTHER_NAN)


class LabeledCounter(collections.defaultdict):
    def __init__(self, label):
        super().__init__(int)
        self.label = label


def test_defaultdict_subclass_keeps_attributes_and_factory():
    counter = LabeledCounter("words")
    counter["a"] += 1
    copy = round_trip_value(counter)
    assert (type(copy), copy.label, copy["a"], copy["b"]) == (LabeledCounter, "words", 1, 0)


def test_restored_workbook_accepts_formatting():
    sheet = round_trip_value(openpyxl.Workbook()).active
    sheet.column_dimensions["D"].width = 9
    assert sheet.column_dimensions["D"].index == "D"


def test_open_excel_file_is_reopened():
    pd.DataFrame({"v": [1]}).to_excel("a.xlsx")
    with pd.ExcelFile("a.xlsx") as file, round_trip_value(file) as copy:
        assert pd.read_excel(copy).v.tolist() == [1]


def test_restored_formula_model_predicts():
    fitted = smf.ols("y ~ C(k)", pd.DataFrame({"y": [1.0, 1, 3, 3], "k": list("aabb")})).fit()
    assert round_trip_value(fitted).predict(pd.DataFrame({"k": ["b"]})).item() == pytest.approx(3)


def test_plotly_figure_keeps_arrays():
    figure = px.line(pd.DataFrame({"v": [1.5, 2.5], "k": ["a", "b"]}), y="v", facet_col="k")
    copy = round_trip_value(figure)
    assert copy.data[1].y.tolist() == [2.5] and copy.data == figure.data
    assert copy.get_subplot(1, 2).xaxis.anchor == "y2"


@pytest.mark.parametrize("text", ["2*(x + 1)", "sqrt(8) + x + x", "sin(pi)", "Eq(x, x)", "Integral(x, x)"])
@pytest.mark.parametrize("evaluate", [True, False])
def test_sympy_expression_is_not_simplified(text, evaluate):
    expression = sympy.sympify(text, evaluate=evaluate)
    assert sympy.srepr(round_trip_value([expression])) == sympy.srepr([expression])


def test_pint_quantity_requires_application_registry():
    assert round_trip_value(pint.Quantity(1, "m")) + pint.Quantity(1, "m") == pint.Quantity(2, "m")
    with pytest.raises(SerializationError, match="registry"):
        round_trip_value(pint.UnitRegistry().Quantity(1, "m"))


def test_animated_image_is_rejected():
    first, second = (Image.new("L", (1, 1), shade) for shade in (0, 255))
    first.save("two.tiff", save_all=True, append_images=[second])
    with Image.open("two.tiff") as image, pytest.raises(SerializationError, match="several frames"):
        round_trip_value(image)


def test_plotly_figure_without_template_gets_no_default():
    figure = px.line(y=[1, 2]).update_layout(template=None)
    assert round_trip_value(figure).to_dict()["layout"] == figure.to_dict()["layout"]
