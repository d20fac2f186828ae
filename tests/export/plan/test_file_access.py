"""The files that the export planner infers from calls."""

import ast

import pytest

from nbdag.export.plan.file_access import ANY_FILE, infer_file_accesses


@pytest.mark.parametrize(
    ("source", "expected_reads", "expected_writes"),
    [
        ("pd.read_csv('data/rows.csv')", {"rows.csv"}, set()),
        ("Path('data', 'rows.csv').read_text()", {"rows.csv"}, set()),
        ("with open('rows.json') as file: json.load(file)", {"rows.json"}, set()),
        ("with open('log.txt', 'a') as file: file.write('line')", set(), {"log.txt"}),
        ("query.sink_parquet('rows.parquet')", set(), {"rows.parquet"}),
        ("zipfile.ZipFile('rows.zip', 'w')", set(), {"rows.zip"}),
        ("frame.to_csv(path)", set(), {ANY_FILE}),
        ("subprocess.call(['make'])", set(), {ANY_FILE}),
        ("os.listdir('data')", {ANY_FILE}, set()),
        ("frame.to_numpy()", set(), set()),
    ],
)
def test_infer_file_accesses_names_read_and_written_files(source, expected_reads, expected_writes):
    calls = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
    assert infer_file_accesses(calls) == (expected_reads, expected_writes)
