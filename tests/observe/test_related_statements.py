"""An edit to a setup cell invalidates only the tasks that depend on the edited statements."""

import ast
import json
import logging

import pytest

from nbdag.observe.configuration_log import clear_configuration_log
from nbdag.observe.related_statements import find_related_statements

SETUP = """
import json as codec, textwrap
size = 1
options = {"indent": size}
width = 2
options["sort_keys"] = True
wrapper = textwrap.TextWrapper(width)
level = read_level()
codec.encoder.OPTIONS = options
"""


def compute_digest(source):
    namespace = {"__name__": "__main__", "codec": json}
    exec("def read_level(): return depth", namespace)
    related = find_related_statements(ast.parse(source), namespace, ["codec"])
    return related and related.code_digest


@pytest.mark.parametrize(
    ("old", "new", "is_related"),
    [
        ("size = 1", "size = 3", True),
        ("True", "False", True),
        ("import json", "import pickle", True),
        ("width = 2", "width = 2; depth = 4", True),
        ("width = 2", "width = 2; get_ipython().run_line_magic('config', 'A.b = 1')", True),
        ("width = 2", "width = 3", False),
        ("textwrap\n", "textwrap, os\n", False),
        ("width = 2", "width = 2; print(len('a'))", False),
    ],
)
def test_digest_covers_only_related_statements(old, new, is_related):
    assert (compute_digest(SETUP.replace(old, new)) != compute_digest(SETUP)) == is_related


@pytest.mark.parametrize("statement", ["exec('size = 2')", "globals()['size'] = 2", "from os import *"])
def test_cell_that_uses_reflection_is_related_as_a_whole(statement):
    assert compute_digest(SETUP + statement) is None


@pytest.mark.parametrize(
    ("old", "new", "rerun_tasks"),
    [
        ("max_columns', 5", "max_columns', 6", set()),
        ("level = logging.INFO", "level = logging.ERROR", {"report"}),
        ("= 30", "= 9", {"query"}),
    ],
)
def test_edit_of_setup_cell_runs_only_affected_tasks(shell, request, old, new, rerun_tasks):
    request.addfinalizer(lambda: logging.getLogger("tests.related").setLevel(logging.NOTSET))
    request.addfinalizer(lambda: shell.execute("pd.reset_option('display.max_columns')"))
    shell.run_all("""
        import logging, pandas as pd, sqlalchemy as sa
        pd.set_option('display.max_columns', 5)
        level = logging.INFO
        logging.getLogger("tests.related").setLevel(level)
        timeout = 30
        open("shop.db", "a").close()
        engine = sa.create_engine("sqlite:///shop.db", connect_args={"timeout": timeout})
        metadata = sa.MetaData()
        %%task report
        is_verbose = logging.getLogger("tests.related").isEnabledFor(logging.INFO)
        %%task query
        table_count = len(metadata.tables)
        %%task combine
        with pd.option_context("mode.string_storage", "python"):
            row_count = len(pd.DataFrame({"a": [1]}))
        """)
    shell.edit_cell(old, new)
    clear_configuration_log()
    shell.restart()
    shell.run_all()
    assert {task for task, state in shell.get_states().items() if state == "ran"} == rerun_tasks
