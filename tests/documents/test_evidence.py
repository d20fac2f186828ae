"""The evidence of a file reveals nothing about the file's secrets."""

from pathlib import Path

from nbdag.documents.evidence import read_evidence


def read_digests(source):
    Path("notebook.py").write_text(source)
    evidence = read_evidence("notebook.py")
    return evidence.content_digest, evidence.line_digests


def test_digests_do_not_depend_on_passwords():
    source = "password = '{0}'\nurl = 'postgresql://me:{0}@{1}/shop'\n"
    expected = read_digests(source.format("hunter22", "staging"))
    assert read_digests(source.format("tr0ub4dor", "staging")) == expected
    assert read_digests(source.format("hunter22", "production")) != expected
