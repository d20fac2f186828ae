"""A task runs again when an input changes that reaches it indirectly, and is reused when nothing did."""

from tests.observe.differential import (
    DifferentialCase,
    assert_matches_plain_python,
    call_in_subprocess,
    parametrize_cases,
    run_as_notebook,
)

USE_LIBRARY = "sys.path.append('site-packages'); import widget"
READ_WEEKDAY = "out = calendar.firstweekday()"
CALLER_READ = "any variable of its caller"


def make_case(task_source, preceding_cells="", setup_source="", **fields):
    return DifferentialCase(task_source, setup_source, preceding_cells, notebook_only=True, **fields)


CONFIGURATION_CASES = {
    "a setter in a constructor": make_case(
        READ_WEEKDAY,
        """
        import calendar
        class App:
            def __init__(self, day): calendar.setfirstweekday(day)
        ---
        app = App(<N>)
        """,
    ),
    "a setter in a method": make_case(
        READ_WEEKDAY,
        """
        import calendar
        class App:
            def set_up(self): calendar.setfirstweekday(self.day)
        app = App(); app.day = <N>
        ---
        app.set_up()
        """,
    ),
    "a setter in a function that a module calls on import": make_case(
        READ_WEEKDAY,
        "import calendar, settings",
        "put('settings.py', 'import calendar\\ndef set_up(): calendar.setfirstweekday(<N>)\\nset_up()')",
    ),
    "a setter in a block of a module": make_case(
        READ_WEEKDAY,
        "import calendar, settings",
        "put('settings.py', 'import calendar\\nif True:\\n    calendar.setfirstweekday(<N>)')",
    ),
    "a setter in a script under %run": make_case(
        READ_WEEKDAY,
        "import calendar\n%run settings.py",
        "put('settings.py', 'import calendar\\ncalendar.setfirstweekday(<N>)')",
    ),
    "a setter whose argument native code reads": make_case(
        READ_WEEKDAY,
        "import calendar\ncalendar.setfirstweekday(pl.read_csv('day.csv').item())",
        "put('day.csv', 'day\\n<N>')",
    ),
    "a variable that a library reads once": make_case(
        "out = widget.get_mode()",
        f"{USE_LIBRARY}\nprint(widget.get_mode())",
        """
        os.environ['MODE'] = '<N>'
        put('site-packages/widget.py', '''import functools, os
        @functools.cache
        def get_mode(): return os.getenv('MODE')''')
        """,
    ),
    "a configuration file that appears": make_case(
        "out = widget.IS_CONFIGURED",
        USE_LIBRARY,
        """
        put('site-packages/widget.py', 'import os\\nIS_CONFIGURED = os.path.exists("widget.cfg")')
        if <N> == 2: put('widget.cfg', '')
        """,
    ),
    "the locale of the environment": make_case(
        "out = locale.getlocale()",
        "import locale\nlocale.setlocale(locale.LC_ALL, '')",
        "os.environ['LC_ALL'] = [None, 'C', 'C.UTF-8'][<N>]",
    ),
    "an assignment through exec": make_case(
        "exec('calendar.offset = 1')",
        "import calendar",
        following_cell="out = calendar.offset",
        rerun_reason="calendar.offset",
    ),
    "a seed of a DuckDB session": make_case(
        "out = connection.sql('select random()').fetchall()",
        "connection = duckdb.connect()\nconnection.execute('select setseed(0.<N>)').fetchall();",
        following_cell="out += connection.sql('select random()').fetchall()",
        rerun_reason="seeded generator",
    ),
    "a polars option for tables": make_case("print(pl.Series(range(9)))", "pl.Config.set_tbl_rows(<N>);"),
}
NAMESPACE_CASES = {
    "a module that reads its caller's globals": make_case(
        "out = tools.get_variable('rate')",
        "import tools\nrate = <N>",
        "put('tools.py', 'import sys\\ndef get_variable(name): return sys._getframe(1).f_globals[name]')",
        rerun_reason=CALLER_READ,
    ),
    "a module that imports __main__": make_case(
        "out = tools.get_rate()",
        "import tools\nrate = <N>",
        "put('tools.py', 'def get_rate():\\n    import __main__\\n    return __main__.rate')",
        rerun_reason=CALLER_READ,
    ),
    "a generator, whose function no library looks up": make_case(
        "out = list(numbers)",
        "def count(): yield <N>\n---\nnumbers = count()",
        rerun_reason="`numbers`",
    ),
    "a module that a literal formats": make_case(
        "out = '{0.RATE}'.format(tools)", "import tools", "put('tools.py', 'RATE = <N>')"
    ),
    "the module of a function": make_case(
        "out = inspect.getmodule(scale).rate", "import inspect\nrate = <N>\ndef scale(): pass"
    ),
    "an annotation that inspect evaluates": make_case(
        "out = str(inspect.signature(pay, eval_str=True))",
        "import inspect\nAmount = [None, int, float][<N>]\ndef pay(amount: 'Amount'): pass",
        rerun_reason="looked up `Amount`",
    ),
    "a polars query from a file": make_case(
        "out = pl.sql(Path('query.sql').read_text()).collect().item()",
        "sales = pl.DataFrame({'amount': [<N>]})",
        "put('query.sql', 'select amount from sales')",
        rerun_reason="read `sales`",
    ),
}
VALUE_CASES = {
    "a virtual subclass": make_case(
        "out = isinstance(1, Kind)",
        "import abc\nclass Kind(abc.ABC): pass\nKind.register([None, int, str][<N>]);",
    ),
    "the cause of an exception": make_case(
        "out = str(error.__cause__)", "error = ValueError()\nerror.__cause__ = KeyError(<N>)"
    ),
    "the mapping behind a proxy": make_case(
        "rates = {}\nout = types.MappingProxyType(rates)", "import types", following_cell="rates['a'] = <N>"
    ),
}
FILE_CASES = {
    "a file that linecache has read before": make_case(
        "out = linecache.getline('a.txt', 1)",
        "import linecache\nlinecache.getline('a.txt', 1);",
        "put('a.txt', '<N>')",
    ),
    "the mode of a copied file": make_case(
        "shutil.copy('a.sh', 'b.sh');",
        setup_source="put('a.sh', ''); os.chmod('a.sh', [0, 0o600, 0o700][<N>])",
        following_cell="out = os.access('b.sh', os.X_OK)",
    ),
    "a time that pyarrow reads": make_case(
        "out = pyarrow.fs.LocalFileSystem().get_file_info('a.txt').mtime_ns",
        "import pyarrow.fs",
        "put('a.txt', ''); os.utime('a.txt', (<N>, <N>))",
    ),
    "a system file through the notebook's open": make_case(
        "out = bool(open('/dev/urandom', 'rb').read(1))", rerun_reason="/dev/urandom"
    ),
}


@parametrize_cases(CONFIGURATION_CASES | NAMESPACE_CASES | VALUE_CASES | FILE_CASES)
def test_task_matches_plain_python(case, run_source):
    assert_matches_plain_python(case, run_source)


def run_polars_notebook(row_count):
    notebook = (
        f"import polars as pl\npl.Config.set_tbl_rows({row_count});\n%%task t\nout = pl.Series([1]).sum()"
    )
    return str(run_as_notebook(notebook, with_nbdag=True)[1].state)


def test_polars_table_option_does_not_affect_task_that_formats_no_table():
    assert [call_in_subprocess(run_polars_notebook, row_count) for row_count in (5, 6)] == ["ran", "cached"]
