"""State that a library keeps is an input of the tasks that run its code, however the state was set."""

import pytest

from tests.observe.differential import (
    DifferentialCase,
    assert_matches_plain_python,
    call_in_subprocess,
    parametrize_cases,
    run_as_notebook,
)

LIBRARY_SOURCE = """
import datetime, os
MODE = os.environ.get('WIDGET_MODE')
SCALE = open('scale.conf').read() if os.path.exists('scale.conf') else None
TABLE = {}
_level = 0
def swap(level):
    global _level
    previous, _level = _level, level
    return previous
def remember(key, value):
    TABLE[key] = value
    return key
def choose(level): return swap(level)
def enroll(key, value): return remember(key, value)
FLAGS = {}
def classify(number, strict=False):
    FLAGS[number] = number < 0
    return number
def square(number):
    TABLE[number] = number * number
    return TABLE[number]
def describe(): return MODE, SCALE, _level, dict(TABLE)
def get_year(date=None): return (date or datetime.date.today()).year
class Scaler:
    def __init__(self, factor): self.factor = factor
    def __getstate__(self): return {}
def chart(values):
    import matplotlib.pyplot as plt
    plt.plot(values); plt.close()
"""
LIBRARY_SETUP = f"put('site-packages/gadget.py', {LIBRARY_SOURCE!r})\n"
IMPORT_LIBRARY = "sys.path.append('site-packages'); import gadget\n"


def create_library_case(task_source, preceding_cells="", setup_source="", **options):
    return DifferentialCase(
        task_source,
        LIBRARY_SETUP + setup_source,
        IMPORT_LIBRARY + preceding_cells,
        notebook_only=True,
        **options,
    )


def create_notebook_case(task_source, preceding_cells="", setup_source="", **options):
    return DifferentialCase(task_source, setup_source, preceding_cells, notebook_only=True, **options)


INPUT_CASES = {
    "setter whose result is used": create_library_case("out = gadget.describe()", "old = gadget.swap(<N>)"),
    "option whose previous value is kept": create_notebook_case(
        "out = np.geterr()['divide']", "old = np.seterr(divide=['', 'warn', 'ignore'][<N>])"
    ),
    "dotenv whose result is kept": create_notebook_case(
        "out = os.environ['REGION']",
        "from dotenv import load_dotenv\nfound = load_dotenv('.env')",
        "put('.env', 'REGION=region-<N>')",
    ),
    "attribute that is not pickled": create_library_case(
        "out = scaler.factor", "scaler = gadget.Scaler(<N>)"
    ),
    "function that is not pickled": create_library_case(
        "out = scaler.factor()", "scaler = gadget.Scaler(lambda: <N>)"
    ),
    "setter behind another function": create_library_case(
        "out = gadget.describe()", "old = gadget.choose(<N>)"
    ),
    "table entry behind another function": create_library_case(
        "out = gadget.describe()", "key = gadget.enroll('a', 'value <N>')"
    ),
    "table passed to a function": create_library_case(
        "out = gadget.describe()", "def fill(table, value): table['a'] = value\nfill(gadget.TABLE, <N>)"
    ),
    "source of a package with no version": create_library_case(
        "out = gadget.describe()",
        setup_source="put('site-packages/gadget.py', 'def describe(): return <N>')",
    ),
    "variable named in a string": create_notebook_case(
        "out = pkgutil.resolve_name('__main__:RATE')", "import pkgutil\nRATE = <N>"
    ),
    "setter looked up by name": create_notebook_case(
        "out = calendar.firstweekday()", "import calendar\ngetattr(calendar, 'setfirstweekday')(<N>)"
    ),
    "patch that is entered by hand": create_notebook_case(
        "out = str(Fraction(1, 2))",
        "from contextlib import ExitStack; from fractions import Fraction; from unittest import mock\n"
        "stack = ExitStack()\n"
        "method = stack.enter_context(mock.patch.object(Fraction, '__str__', lambda _: '<N>'))",
    ),
    "class of an instance": create_notebook_case(
        "out = pd.Series().mine", "series = pd.Series()\ntype(series).mine = <N>"
    ),
    "native option of polars": create_notebook_case(
        "out = str(pl.Series([1.2345]))", "settings = pl.Config(float_precision=<N>)"
    ),
    "table entry": create_library_case("out = gadget.describe()", "key = gadget.remember('a', <N>)"),
    "imported table": create_library_case(
        "out = gadget.describe()", "from gadget import TABLE\n---\nvalue = TABLE.setdefault('a', <N>)"
    ),
    "vars of a module": create_library_case("out = gadget.describe()", "vars(gadget).update(MODE=<N>)"),
    "argument from a file": create_library_case(
        "out = gadget.describe()", "gadget.swap(Path('level.txt').read_text())", "put('level.txt', '<N>')"
    ),
    "variable read at import": create_library_case(
        "out = gadget.describe()", setup_source="os.environ['WIDGET_MODE'] = '<N>'"
    ),
    "file read at import": create_library_case(
        "out = gadget.describe()", setup_source="put('scale.conf', '<N>')"
    ),
    "dotted class": create_notebook_case("out = pd.Series().mine", "setattr(pd.Series, 'mine', <N>)"),
    "dialect of another library": create_notebook_case(
        "out = list(pd.read_csv('a.csv', dialect='mine'))",
        "import csv; csv.register_dialect('mine', delimiter=' ,;'[<N>])",
        "put('a.csv', 'a;b')",
    ),
    "patch by name": create_notebook_case(
        "out = json.dumps(0)",
        "from unittest import mock\npatcher = mock.patch('json.dumps', lambda _: <N>)\npatcher.start();",
    ),
    "result of a getter": create_notebook_case(
        "out = decimal.getcontext().Emax",
        "import decimal\ncontext = decimal.getcontext()\ncontext.Emax = <N>",
    ),
    "builtin": create_notebook_case("out = RATE * 2", "import builtins; builtins.RATE = <N>"),
    "module stub": create_notebook_case(
        "from settings import RATE as out",
        "import types; sys.modules['settings'] = types.SimpleNamespace(RATE=<N>)",
    ),
    "warning filter by message": create_notebook_case(
        "warnings.warn('message 1')",
        "warnings.showwarning = lambda message, *_: print(message)\n---\n"
        "warnings.filterwarnings('ignore', 'message <N>')",
    ),
    "function called through __main__": create_notebook_case(
        "out = unittest.main(argv=[''], exit=False).result.wasSuccessful()",
        "import unittest\nclass Check(unittest.TestCase):\n    def test(self): assert <N> == 1",
        rerun_reason="`Check`",
    ),
    "string annotation": create_notebook_case(
        "out = typing.get_type_hints(pay)",
        "import typing\nAmount = [0, int, str][<N>]\ndef pay(amount: 'Amount'): pass",
        rerun_reason="`Amount`",
    ),
    "clock in a library": create_library_case("out = gadget.get_year()", rerun_reason="current date"),
    "free disk space": create_notebook_case("out = shutil.disk_usage('.').free > 0", rerun_reason="machine"),
}
EFFECT_CASES = {
    "list of a library": create_notebook_case(
        "urllib.parse.uses_netloc.append('mine')",
        "import urllib.parse",
        following_cell="out = urllib.parse.uses_netloc[-1]",
        rerun_reason="uses_netloc",
    ),
    "procedure whose result is kept": create_notebook_case(
        "results = [mimetypes.add_type('a/b', '.mine')]",
        "import mimetypes",
        following_cell="out = mimetypes.guess_type('a.mine')",
        rerun_reason="add_type",
    ),
    "setter behind another function": create_library_case(
        "old = gadget.choose(<N>)", following_cell="out = gadget.describe()", rerun_reason="gadget._level"
    ),
    "table passed to a function": create_library_case(
        "def fill(table): table['a'] = <N>\nfill(gadget.TABLE)",
        following_cell="out = gadget.describe()",
        rerun_reason="gadget.TABLE",
    ),
    "discarded result of a built-in class": create_notebook_case(
        "datetime.datetime.strptime('200<N>', '%Y')\nout = <N>"
    ),
    "cached predicate": create_library_case("out = gadget.classify(<N>)"),
    "parameter named like a builtin": create_notebook_case(
        "def label(input): input['a'] = <N>; return input\nout = label({})"
    ),
    "rich console": create_notebook_case(
        "console.print('[b]<N>')", "from rich.console import Console; console = Console()"
    ),
    "plot of an unknown library": create_library_case("gadget.chart([1])", "import matplotlib.pyplot"),
    "clock that is not read": create_library_case("out = gadget.get_year(datetime.date(2000, 1, 1))"),
    "column named today": create_notebook_case(
        "frame = pd.DataFrame({'today': ['2020-01-01']}); out = pd.to_datetime(frame['today'])"
    ),
    "text that resembles a query of the history": create_notebook_case(
        "out = len(posts)", "posts = ['In reply to @ann: Out now']"
    ),
    "log file": create_notebook_case(
        "logging.warning('%d rows', 3)",
        "logging.basicConfig(filename='log', filemode='w', force=True)",
        compared_files_glob="log",
    ),
    "log buffer": create_notebook_case(
        "try: 1 / 0\nexcept Exception: logging.error('failed', extra={'step': 2})",
        "import io; buffer = io.StringIO()\n"
        "logging.basicConfig(stream=buffer, format='%(step)d %(message)s', force=True)",
        following_cell="out = buffer.getvalue()",
    ),
    "dotenv": create_notebook_case(
        "load_dotenv('.env');",
        "from dotenv import load_dotenv",
        "put('.env', 'REGION=region-<N>')",
        following_cell="out = os.environ['REGION']",
    ),
}


@parametrize_cases(INPUT_CASES)
def test_library_state_invalidates_task(case, run_source):
    assert_matches_plain_python(case, run_source)


@parametrize_cases(EFFECT_CASES)
def test_effect_on_library_matches_plain_python(case, run_source):
    assert_matches_plain_python(case, run_source)


def run_in_new_session(source):
    """Return the value of `out` and the state of the task `t`."""
    (out, _), task = run_as_notebook(source, True)
    return out, str(task.state)


@pytest.mark.parametrize(
    ("task_source", "expected_state"),
    [
        ("out = int(frame.a.sum())", "cached"),
        ("out = repr(frame)", "ran"),
        ("out = pd.options.display.max_columns", "ran"),
    ],
)
def test_display_option_invalidates_only_its_readers(task_source, expected_state):
    source = (
        "import pandas as pd\nframe = pd.DataFrame({'a': [1]})\n"
        f"pd.set_option('display.max_columns', 5)\n%%task t\n{task_source}"
    )
    call_in_subprocess(run_in_new_session, source)
    assert call_in_subprocess(run_in_new_session, source.replace("5", "9"))[1] == expected_state


def test_cache_of_a_library_is_not_configuration(tmp_path):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/gadget.py").write_text(
        LIBRARY_SOURCE + "def measure(number): return square(number)"
    )
    tasks = "%%task first\narea = gadget.measure(300)\n%%task t\nout = gadget.measure(400)"
    source = f"import sys\n{IMPORT_LIBRARY}{tasks}"
    call_in_subprocess(run_in_new_session, source)
    assert call_in_subprocess(run_in_new_session, source.replace("300", "500")) == ("160000", "cached")


def replace_setter_in_live_session(source, edited_source):
    from tests.support.shell import InProcessShell

    shell = InProcessShell()
    shell.run_all(source)
    shell.run_all(edited_source)
    return shell.ipython.user_ns["out"]


def test_replaced_setter_stays_an_input():
    source = (
        "import mimetypes\nmimetypes.add_type('a/b', '.first')\n"
        "%%task t\nout = mimetypes.guess_type('x.first')[0]"
    )
    edited_source = source.replace("'.first'", "'.second'")
    assert call_in_subprocess(replace_setter_in_live_session, source, edited_source) == "a/b"
    assert call_in_subprocess(run_in_new_session, edited_source)[0] != "'a/b'"


@pytest.mark.parametrize(
    "import_cell",
    ["import helpers\n%%task t\nout = helpers.train()", "%%task t\nfrom helpers import train\nout = train()"],
)
@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (("'a'", "'title'"), ("1", "cached")),
        (("RATE = 1", "RATE = 22"), ("22", "ran")),
        (("return RATE", "return -RATE"), ("-1", "ran")),
    ],
)
def test_module_edit_invalidates_only_tasks_that_reach_it(import_cell, edit, expected, tmp_path):
    module_source = (
        "RATE = 1\ndef get_rate(): return RATE\ndef train(): return get_rate()\ndef title(): return 'a'\n"
    )
    source = f"import sys; sys.path.insert(0, '')\n---\n{import_cell}"
    (tmp_path / "helpers.py").write_text(module_source)
    call_in_subprocess(run_in_new_session, source)
    (tmp_path / "helpers.py").write_text(module_source.replace(*edit))
    assert call_in_subprocess(run_in_new_session, source) == expected


def edit_setter_and_run_last_task():
    from tests.support.shell import InProcessShell

    shell = InProcessShell()
    shell.run_all(
        "import calendar\ncalendar.setfirstweekday(0)\n"
        "%%task layout\nweek = calendar.monthcalendar(2024, 1)[0]\n%%task report\nout = week[0]"
    )
    shell.run_cell(shell.edit_cell("weekday(0)", "weekday(6)"))
    shell.run_cell("report")
    return shell.ipython.user_ns["out"]


def test_edited_setter_invalidates_ancestor_in_live_session():
    assert call_in_subprocess(edit_setter_and_run_last_task) == 0
