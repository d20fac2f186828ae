"""The text of the reasons in `core.reasons.serialization`."""

from nbdag.core.reasons import serialization as reasons
from nbdag.render.reasons.template import Templates


def _format_unserializable_variable(variable_name: str, cause: str) -> str:
    return f"`{variable_name}` holds {cause}" if variable_name else f"it leaves {cause}"


TEMPLATES: Templates = {
    reasons.UnserializableVariable: _format_unserializable_variable,
    reasons.UnsupportedValue: "{description}",
    reasons.UnpicklableType: "a {type_name}",
    reasons.PicklingFailed: "an object that cannot be pickled",
    reasons.ExcessiveNesting: "data that is too deeply nested",
    reasons.Figure: "a figure",
    reasons.OpenFile: "an open file",
    reasons.BorrowedMemory: "a view of another object's memory",
    reasons.UserNamespace: "the notebook's whole namespace",
    reasons.UnreproducibleSetOrder: "a set of numbers whose order would change",
    reasons.AliasedArraySubclass: "a {type_name} that shares memory with another array",
    reasons.UnknownIteratorLayout: "an itertools.{type_name} with an unknown memory layout",
    reasons.AmbiguousIteratorPosition: "a partly consumed itertools.{type_name} of repeated items",
    reasons.PartlyConsumedGroupBy: "a partly consumed itertools.groupby",
    reasons.LossyPickle: "a {type_name} that pickling would alter",
    reasons.HiddenNativeState: "a {type_name} with native state that pickling may lose",
    reasons.HiddenSharing: "part of a {type_name} that pickling would detach",
    reasons.TooLargeToVerify: "a {type_name} that takes longer to check than to compute",
    reasons.CostlyFingerprint: "so many objects that storing them is slower than computing them",
    reasons.ExcessiveObjectCount: "more than {object_limit:,} objects",
    reasons.FigureSharesMemory: "a figure that shares memory with an array",
    reasons.CurrentGroup: "the current group of an itertools.groupby",
}
