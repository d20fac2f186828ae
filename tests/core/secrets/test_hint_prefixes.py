"""The substring search that precedes a pattern must accept every text that the pattern does."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nbdag.core.secrets import literals


@settings(max_examples=500, derandomize=True, deadline=None)
@given(st.from_regex(literals.HINT_PATTERN, fullmatch=True, alphabet=st.characters(codec="ascii")))
def test_hint_prefixes_cover_hint_pattern(text):
    text = text.lower() + "="
    expected = bool(re.search(literals.HINT_PATTERN, text))
    assert literals._has_secret_hint(text) == expected
    assert literals._has_secret_hint(" " * literals.LONG_TEXT_CHARACTERS + text) == expected


@pytest.mark.parametrize("pattern, substrings", (literals.FORMAT_PATTERNS | literals.NAMED_PATTERNS).items())
@settings(max_examples=50, derandomize=True, deadline=None)
@given(data=st.data())
def test_each_match_contains_one_of_its_substrings(pattern, substrings, data):
    # Hypothesis cannot satisfy lookarounds. Without them the pattern matches a superset of the texts.
    simple_pattern = remove_lookarounds(pattern).replace("*+", "*").replace("}+", "}")
    text = data.draw(st.from_regex(simple_pattern, fullmatch=True, alphabet=st.characters(codec="ascii")))
    assert any(substring in text.lower() for substring in substrings)


def remove_lookarounds(pattern):
    """Make each lookaround of `pattern` a group that is repeated zero times."""
    output, is_lookaround_stack = [], []
    for token in re.findall(r"\\.|\[(?:\\.|[^\]])+\]|\(\?<?[=!]|.", pattern):
        if token.startswith("("):
            is_lookaround_stack.append(token != "(")
            output.append("(" if token == "(" else "(?:")
        else:
            output.append("){0}" if token == ")" and is_lookaround_stack.pop() else token)
    return "".join(output)
