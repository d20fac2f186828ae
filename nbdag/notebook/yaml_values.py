"""Parses parameter values from YAML, without the surprising implicit types of YAML 1.1.

YAML 1.1 reads `12:30` as 750, `01234` as 668 and `NO` as False. The parameter's default decides how such a
scalar is read here, and a scalar that remains ambiguous is rejected. No error message quotes a value, because
the value may be a password.
"""

import os
import re
from collections.abc import Mapping
from copy import copy
from typing import NoReturn

import yaml

from nbdag.core.errors import NbdagError

TAG_PREFIX = "tag:yaml.org,2002:"
NULL_TAG, STRING_TAG, INTEGER_TAG, MERGE_TAG = (TAG_PREFIX + name for name in ("null", "str", "int", "merge"))
# This pattern matches a number such as `1e-3`, which YAML 1.1 parses as a string.
EXPONENT_FLOAT_PATTERN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$")
# This pattern matches text that YAML 1.1 may parse as an octal number or as a number in base 60.
NUMBER_LIKE_TEXT_PATTERN = re.compile(r"[-+]?(0\d+|\d+(:\d+)+(\.\d*)?)")
ZERO_PADDED_DIGIT_PATTERN = re.compile(r"0+\d")  # A number such as `07` is 7 in any base.
LOCALIZED_NUMBER_PATTERN = re.compile(r"[-+]?[\d.]+([,' \xa0\u202f][\d.]+)+")
BOOLEAN_LIKE_CODES = ("NO", "ON")  # These are also the codes of Norway and Ontario.


class ParameterLoader(yaml.SafeLoader):
    """Keeps dates as strings, as papermill does, and parses numbers as Python and JSON write them."""


ParameterLoader.add_implicit_resolver(f"{TAG_PREFIX}float", EXPONENT_FLOAT_PATTERN, None)
ParameterLoader.add_constructor(f"{TAG_PREFIX}timestamp", lambda _, node: node.value)


def parse_yaml(data: str | bytes, source_label: str, default: object = None) -> object:
    """Parse `data` as YAML. `source_label` names the origin of `data` in error messages.

    `default` holds the default values, in the same structure as the result. Wherever `default` has a string,
    the corresponding scalar in `data` is kept as a string: with `{"time": "09:00"}`, `time: 12:30` is not
    read as a number.
    """
    try:
        loader = ParameterLoader(data)
        root = loader.get_single_node()
        return root and loader.construct_document(TagResolver(source_label).resolve_node(root, default))
    except yaml.MarkedYAMLError as error:
        location = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        is_second_document = error.context == "expected a single document in the stream"
        problem = "a second document starts there" if is_second_document else error.problem
        has_special_space = ":\xa0".encode() in os.fsencode(data)
        hint = " Replace the non-breaking space after a colon." if has_special_space else ""
        raise NbdagError(f"{source_label} is not valid YAML{location}: {problem}.{hint}") from None
    except yaml.YAMLError:
        raise NbdagError(f"{source_label} is not UTF-8 text, or holds a control character.") from None
    except ValueError, KeyError:
        raise NbdagError(
            f"{source_label} has a malformed number or boolean. Quote it if it is text."
        ) from None


class TagResolver:
    """Chooses the type of each unquoted scalar in a YAML document from the corresponding default value."""

    def __init__(self, source_label: str) -> None:
        self.source_label = source_label
        # A YAML alias (`*name`) can make a collection contain itself, so each one is resolved only once.
        self._visited_collections: set[yaml.Node] = set()

    def resolve_node(self, node: yaml.Node, default: object) -> yaml.Node:
        if isinstance(node, yaml.ScalarNode):
            return node if node.style or node.tag == NULL_TAG else self._resolve_scalar(node, default)
        if node not in self._visited_collections:
            self._visited_collections.add(node)
            if isinstance(node, yaml.MappingNode):
                self._resolve_mapping(node, default if isinstance(default, Mapping) else {})
            else:
                node.value = [self.resolve_node(item, _get_item_default(default)) for item in node.value]
        return node

    def _resolve_mapping(self, node: yaml.MappingNode, defaults: Mapping[object, object]) -> None:
        default_key, default_value = _get_item_default([*defaults]), _get_item_default([*defaults.values()])
        seen_keys = set()
        for index, (key_node, value_node) in enumerate(node.value):
            if key_node.tag == MERGE_TAG:
                is_list = isinstance(value_node, yaml.SequenceNode)
                self.resolve_node(value_node, [defaults] if is_list else defaults)
            elif isinstance(key_node, yaml.ScalarNode):
                if (key := key_node.value) in seen_keys:
                    self._reject(key_node, f"the key {key!r} occurs a second time. Keep one of them")
                seen_keys.add(key)
                node.value[index] = (
                    self.resolve_node(key_node, key if key in defaults else default_key),
                    self.resolve_node(value_node, defaults.get(key, default_value)),
                )

    def _resolve_scalar(self, node: yaml.ScalarNode, default: object) -> yaml.ScalarNode:
        # Through a YAML alias (`*name`), two parameters whose defaults differ in type may share `node`.
        node = copy(node)
        text = node.value
        if isinstance(default, str):
            node.tag = STRING_TAG
        elif isinstance(default, bool):
            return node
        elif isinstance(default, int | float):
            if ZERO_PADDED_DIGIT_PATTERN.fullmatch(text):
                node.tag, node.value = INTEGER_TAG, text[-1]
            elif NUMBER_LIKE_TEXT_PATTERN.fullmatch(text) or LOCALIZED_NUMBER_PATTERN.fullmatch(text):
                self._reject(node, "the number is ambiguous. Write it as 1234.5, or quote it if it is text")
        elif NUMBER_LIKE_TEXT_PATTERN.fullmatch(text):
            node.tag = STRING_TAG
        elif text in BOOLEAN_LIKE_CODES:
            self._reject(node, f"{text} may be text or a boolean. Quote it, or write true or false")
        return node

    def _reject(self, node: yaml.Node, problem: str) -> NoReturn:
        raise NbdagError(f"{self.source_label}, line {node.start_mark.line + 1}: {problem}.")


def _get_item_default(default: object) -> object:
    """Return an item of the collection `default` if all its items have one type, and otherwise None."""
    if isinstance(default, list | tuple | set) and len({type(item) for item in default}) == 1:
        return next(iter(default))
    return None
