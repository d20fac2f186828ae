"""Tests of `defer_iri_grammar_import`."""

import subprocess
import sys

PROGRAM = """
import sys
from nbdag.notebook.files import read_notebook

read_notebook(sys.argv[1])
print("jsonschema" in sys.modules, "rfc3987_syntax" in sys.modules)

import jsonschema

checker = jsonschema.Draft202012Validator.FORMAT_CHECKER
print(checker.conforms("http://example.org/é", "iri"), checker.conforms("no iri", "iri"))
"""


def test_iri_grammar_is_imported_on_first_use(tmp_path):
    (notebook := tmp_path / "notebook.py").write_text("# %%\nx = 1\n")
    stdout = subprocess.check_output([sys.executable, "-c", PROGRAM, notebook], text=True)
    assert stdout.splitlines() == ["True False", "True False"]
