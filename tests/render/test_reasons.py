import inspect
import string
from importlib import import_module

from nbdag.core.reasons.base import REASON_MODULES, REASON_TYPES, UnknownReason, import_reason_modules
from nbdag.render.reasons import format_reason, load_template


def test_every_reason_has_a_template_that_matches_its_fields():
    import_reason_modules()
    tables = [import_module(f"nbdag.render.reasons.{name}").TEMPLATES for name in REASON_MODULES]
    assert {UnknownReason}.union(*tables) == set(REASON_TYPES.values())
    for reason_type in REASON_TYPES.values():
        if isinstance(template := load_template(reason_type), str):
            fields = {field for _, field, _, _ in string.Formatter().parse(template) if field}
            assert fields <= set(reason_type.__match_args__), reason_type
        else:
            inspect.signature(template).bind(*reason_type.__match_args__)


def test_format_reason_does_not_interpret_braces_in_arguments():
    assert format_reason(UnknownReason("{tag}")) == "a newer nbdag recorded `{tag}`"
