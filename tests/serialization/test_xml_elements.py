"""A mutation of a native object of the standard library is reverted and restored through every alias."""

from xml.dom import minidom
from xml.etree import ElementTree

import pytest

from nbdag.serialization.fingerprints import compute_snapshot

IMPORTS = "from array import array\nfrom xml.etree import ElementTree"


@pytest.mark.parametrize(
    ("producer", "mutation", "expression", "expected"),
    [
        (
            "ElementTree.fromstring('<a><b>t</b><b/></a>')",
            "parts[0].text += 'x'\nparts[0].append(ElementTree.Element('c'))\nparts[0].set('k', 'v')",
            "ElementTree.tostring(value, 'unicode')",
            '<a><b k="v">tx<c /></b><b /></a>',
        ),
        ("[array('i', [1]), array('i')]", "parts[0].append(2)", "value[0].tolist()", [1, 2]),
    ],
)
def test_mutation_through_an_alias_is_applied_once(shell, producer, mutation, expression, expected):
    tasks = [f"%%task make\nvalue = {producer}", "%%task select\nparts = value[:1]"]
    shell.run_all([IMPORTS, *tasks, f"%%task change\n{mutation}\nunused = 0 + 0"])
    shell.run_cell(shell.edit_cell("+ 0", "+ 10"))
    assert shell.evaluate_literal(expression) == expected
    shell.restart()
    shell.run_all()
    assert (shell.get_states()["change"], shell.evaluate_literal(expression)) == ("cached", expected)


def test_reading_an_element_keeps_its_fingerprint():
    element = ElementTree.fromstring("<a>x &amp; y</a>")
    digest = compute_snapshot(element, None).digest
    assert (element.text, element.attrib) == ("x & y", {})
    assert compute_snapshot(element, None).digest == digest


def test_minidom_element_has_a_fingerprint():
    assert compute_snapshot(minidom.parseString("<a/>"), None).digest
