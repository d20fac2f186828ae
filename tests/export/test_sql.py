"""`%sql` and `%%sql` are exported as queries that give JupySQL's results."""

import os
from contextlib import chdir

import pytest

from tests.export.export_driver import export_cells, run_export, write_notebook
from tests.support.command_line import run_nbdag

SQL_CELLS = [
    "%load_ext sql\n%config SqlMagic.feedback = 0\n%config SqlMagic.displaycon = False",
    "%config SqlMagic.named_parameters = 'enabled'\n%sql sqlite:///shop.db",
    "%%sql\ncreate table orders (id, note); -- a comment\ninsert into orders values (1, 'a;{b}'), (2, 'c');",
    "least, table = 1, 'orders'\nrows = %sql select * from {{table}} where id > :least",
    "print(rows, list(rows), rows.keys == ['id', 'note'], rows.dict(), rows.DataFrame(), rows[0].note)",
    "%%sql notes <<\nselect note\nfrom orders",
    "print(list(notes.dicts()))",
    "import sqlite3\nother = sqlite3.connect('shop.db')\n%sql other\n%config SqlMagic.autopandas = True",
    "frame = %sql select count(*) as n from orders\nprint(frame.n.sum())",
]


def test_exported_queries_match_jupysql():
    os.mkdir("kernel")
    with chdir("kernel"):
        expected_stdout = run_nbdag("run", write_notebook(SQL_CELLS)).stdout.partition("Closing")[0]
    assert "'a;{b}'" in expected_stdout
    for target in ("script", "plain"):
        os.mkdir(target)
        with chdir(target):
            assert run_export(export_cells(SQL_CELLS, target)) == expected_stdout


@pytest.mark.parametrize("target", ["script", "plain"])
def test_query_in_task_reads_data_frame_through_duckdb(target):
    cells = [
        "import duckdb\nimport pandas as pd\ndatabase = duckdb.connect()\n%sql database",
        "%%task load\nsales = pd.DataFrame({'n': [1, 2]})",
        "%%task total\n%%sql\nselect sum(n) as total from sales",
    ]
    assert "|   3   |" in run_export(export_cells(cells, target))
