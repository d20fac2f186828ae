"""No secret reaches NBDAG_HOME, and a task that only uses one is still cached."""

from pathlib import Path

import pytest

import nbdag
from nbdag.store.store import open_store
from tests.support.command_line import find_files_containing

SECRET = "made-up-7f3a9c51e2"


def assert_not_stored(nbdag_home):
    open_store().flush()
    for text in SECRET, "\0\0\0".join(SECRET):
        assert find_files_containing(text, nbdag_home) == []


def run_twice(shell, *cells):
    """Run `cells` before and after a restart, and return the state of the task `work`."""
    for output in shell.run_all(list(cells)):
        assert not output.error_name, output.traceback
    shell.restart()
    shell.run_all()
    return shell.get_states()["work"]


@pytest.mark.parametrize("statement", ["kept = os.environ[name]", "print(os.environ[name])"])
@pytest.mark.parametrize(
    ("name", "value"),
    [("DATABASE_URL", f"postgres://me:{SECRET}@db/x"), ("DB_PASS", SECRET), ("OPENAI_KEY", SECRET)],
    ids=["url", "password", "key"],  # the id is in $PYTEST_CURRENT_TEST, so it must not hold the secret
)
def test_environment_secret_is_not_stored(shell, nbdag_home, monkeypatch, name, value, statement):
    monkeypatch.setenv(name, value)
    assert run_twice(shell, f"import os; name = {name!r}", f"%%task work\n{statement}") == "ran"
    assert f"a secret from `${name}`" in shell.get_reason("work")
    assert_not_stored(nbdag_home)


@pytest.mark.parametrize(
    ("setup", "statement"),
    [
        ("db_pass = read()", "kept = [db_pass]"),
        ("db_pass = read(); header = 'x' + db_pass", "kept = header.strip()"),
        ("url = f'mysql://me:{read()}@db'", "kept = url.split(':')"),
        ("db = dict(password=read())", "kept = list(db.values())"),
        ("", "settings = {'db': {'password': read()}}"),
        ("", "print(f'mysql://me:{read()}@db')"),
        ("", f"def connect(password={SECRET!r}): pass"),
        ("", f"import os; os.environ['API_KEY'] = {SECRET!r}"),
        ("db_pass = read()", "import sys\nfor c in db_pass: print(c, end=''); print(file=sys.stderr)"),
        ("db_pass = read()", "import numpy; kept = numpy.array(['a', db_pass])"),
        ("db_pass = read()", "import numpy; kept = numpy.array(['a'] * 250_000 + [db_pass])"),
        ("db_pass = read()", "import numpy; kept = numpy.array([db_pass] * 9000, 'T')"),
        ("db_pass = read()", "import pandas; kept = pandas.DataFrame({'a': ['a'] * 20_000 + [db_pass]})"),
        ("db_pass = read()", "import pyarrow; kept = pyarrow.chunked_array([['a'] * 20_000, [db_pass]])"),
        ("db_pass = read()", "import polars; kept = polars.Series(['a'] * 20_000 + [db_pass])"),
        ("db_pass = read()", "kept = 'a' * (17 << 20) + db_pass"),
        ("db_pass = read(); rows = []", "rows.append(db_pass)"),
    ],
    ids=lambda source: source.replace(SECRET, ""),
)
def test_result_with_secret_is_not_stored(shell, nbdag_home, monkeypatch, setup, statement):
    monkeypatch.setenv("API_KEY", "")
    Path("input.txt").write_text(SECRET)
    definition = "from pathlib import Path\ndef read(): return Path('input.txt').read_text()"
    assert run_twice(shell, f"{definition}\n{setup}", f"%%task work cache=on\n{statement}") == "ran"
    assert "a secret" in shell.get_reason("work")
    assert_not_stored(nbdag_home)


@pytest.mark.parametrize(
    "statement",
    [
        f"size = len(dict(password={SECRET!r}))",
        f"size = len('postgres://me:{SECRET}@db/x')",
        f"def double(x): return 2 * x\nsize = double(len(dict(password={SECRET!r})))",
    ],
    ids=["keyword", "url", "function"],
)
def test_literal_is_redacted_from_cached_and_pinned_source(shell, nbdag_home, statement):
    assert run_twice(shell, f"%%task work\n{statement}\nfactor = 1") == "cached"
    shell.edit_cell("factor = 1", "factor = 2")
    shell.run_all()
    explanation = shell.evaluate_literal(
        "str(__import__('nbdag').current().engine.explain_task('work').diff)"
    )
    assert [line for line in explanation.splitlines()[2:] if line[0] in "+-"] == [
        "-factor = 1",
        "+factor = 2",
    ]
    assert not shell.execute("%dag pin work").error_name
    assert_not_stored(nbdag_home)


def test_result_with_secret_cannot_be_pinned(shell, nbdag_home):
    shell.run_all([f"db_pass = {SECRET!r}", "%%task work\nkept = [db_pass]"])
    output = shell.execute("%dag pin work")
    assert "a secret from `db_pass`" in output.error_message
    assert_not_stored(nbdag_home)


def test_ordinary_data_is_cached_beside_common_passwords(shell, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "postgres")
    setup = "import os; password = 'test'; tokenizer = 'bert-base-2'; sort_key = 'created_2024'"
    task = "%%task work\nkept = ['postgres', 'test', tokenizer, sort_key, os.getcwd()]\nprint(*kept)"
    assert run_twice(shell, setup, task) == "cached"


def test_function_tasks_store_no_secret(nbdag_home):
    dag = nbdag.Dag()

    @dag.task
    def keeps(api_key):
        return [api_key]

    @dag.task
    def raises(api_key):
        raise KeyError(api_key)

    with pytest.raises(KeyError):
        dag.run(params={"api_key": SECRET})
    assert "a secret from `api_key`" in dag["keeps"].reason
    assert_not_stored(nbdag_home)
