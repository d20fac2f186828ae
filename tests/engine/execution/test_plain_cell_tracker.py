"""What a plain cell does outside the namespace."""

import pytest

import nbdag


@pytest.mark.parametrize(
    ("write", "read"),
    [
        ("Path('scale.txt').write_text(str(scale))", "int(Path('scale.txt').read_text())"),
        ("!echo {scale} > scale.txt", "int(Path('scale.txt').read_text())"),
        (
            "pl.DataFrame({'x': [scale]}).write_parquet('scale.parquet')",
            "pl.read_parquet('scale.parquet').item()",
        ),
        (
            "connection.executescript(f'drop table if exists t; create table t as select {scale}')",
            "connection.execute('select * from t').fetchall()[0][0]",
        ),
    ],
)
def test_written_file_links_plain_cell_to_its_reader(shell, write, read):
    setup = "import sqlite3, polars as pl; from pathlib import Path; connection = sqlite3.connect('shop.db')"
    shell.run_all([setup, "scale = 2", write, f"%%task load\nvalue = {read}"])
    shell.run_cell(shell.edit_cell("scale = 2", "scale = 3"))
    assert nbdag.current()["load"].state == "stale"
    shell.run_cell("load")
    assert shell.evaluate_literal("value") == 3
