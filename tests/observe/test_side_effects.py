"""Restoring a task repeats its side effects. If that is impossible, the task runs and reports why."""

from tests.observe.differential import DifferentialCase, assert_matches_plain_python, parametrize_cases

RESET_OUTPUT_SETUP = "shutil.rmtree('out', ignore_errors=True); os.mkdir('out')"
FRAME_SOURCE = "frame = pd.DataFrame({'k': [1], 'v': [2]})"
IMPORT_PYPLOT = "import matplotlib.pyplot as plt"
LIST_OUTPUT_SOURCE = "out = [p.name for p in sorted(Path('out').rglob('*')) if p.is_dir() or p.suffix]"


def create_write_case(task, preceding_cells="", following_cell=LIST_OUTPUT_SOURCE):
    return DifferentialCase(task, RESET_OUTPUT_SETUP, f"{FRAME_SOURCE}\n{preceding_cells}", following_cell)


FILE_WRITE_CASES = {
    "csv": create_write_case("frame.to_csv('out/a.csv')"),
    "parquet": create_write_case("frame.to_parquet(Path('out') / 'a.parquet')"),
    "arrow": create_write_case("pq.write_table(pa.table(frame), os.path.join('out', 'a' + '.pq'))"),
    "polars": create_write_case("pl.DataFrame({'v': [1]}).lazy().sink_csv('out/a.csv')"),
    "duckdb": create_write_case(
        "duckdb.sql(f\"copy (select 1) to '{'.'.join(['out/a', 'csv'])}'\"); out = 0"
    ),
    "duckdb relation": create_write_case("duckdb.sql('select 1').write_csv('.'.join(['out/a', 'csv']))"),
    "hdf5": create_write_case("with h5py.File('out/a.h5', 'w') as file: file['v'] = 1\ndel file"),
    "numpy": create_write_case("np.save('out/a', [1])"),
    "figure": create_write_case("plt.plot([1]); plt.savefig('out/a.png'); plt.close()", IMPORT_PYPLOT),
    "makedirs": create_write_case("os.makedirs('out/a/b', exist_ok=True)"),
    "mkdir if missing": create_write_case("if not os.path.exists('out/a'): os.mkdir('out/a')"),
    "touch": create_write_case("Path('out/done.flag').touch()"),
    "copy": create_write_case("shutil.copy(json.__file__, 'out/a.py')"),
    "replace": create_write_case("Path('out/new').write_text('x'); os.replace('out/new', 'out/a.txt')"),
    "write then read": create_write_case(
        "frame.to_parquet('out/a.pq'); out = pd.read_parquet('out/a.pq').shape"
    ),
    "temporary": DifferentialCase(
        "with tempfile.TemporaryDirectory() as folder: out = Path(folder, 'a').write_text('x')\ndel folder",
        "put('a', '')",
        "import tempfile",
    ),
    "unlink with missing_ok": DifferentialCase(
        "Path('2').unlink(missing_ok=True)",
        "put('<N>', '')",
        compared_files_glob="?",
        following_cell="out = <N>",
    ),
    "write in a globbed directory": DifferentialCase(
        "out = glob.glob('*.csv'); Path('log').write_text('x')", "put('<N>.csv', '')"
    ),
}
UNRESTORABLE_CASES = {
    "append": DifferentialCase(
        "print(1, file=open('log', 'a'), flush=True)", compared_files_glob="log", rerun_reason="appends"
    ),
    "counter": DifferentialCase(
        "Path('n').write_text(Path('n').read_text() + '1')",
        "put('n', '')",
        compared_files_glob="n",
        rerun_reason="changes",
    ),
    "hdf5 append": DifferentialCase(
        "with h5py.File('a.h5', 'a') as file: file[f'v{len(file)}'] = out = len(file)\ndel file",
        rerun_reason="changes",
    ),
    "sqlite insert": DifferentialCase(
        "sqlite3.connect('a.db').executescript("
        "'create table if not exists t(v); insert into t values (1)').close()",
        following_cell="out = sqlite3.connect('a.db').execute('select count(*) from t').fetchall()",
        rerun_reason="writes to",
    ),
    "duckdb insert": DifferentialCase(
        "out = duckdb.connect('a.duck').execute("
        "'create table if not exists t(v int); insert into t values (1); from t').fetchall()",
        rerun_reason="changes",
    ),
    "shelve": DifferentialCase(
        "with shelve.open('a') as s: s['n'] = out = s.get('n', 0) + 1\ndel s",
        preceding_cells="import shelve",
        rerun_reason="`",
    ),
    "new part of a data set": DifferentialCase(
        "frame.to_parquet('parts', partition_cols=['k'])",
        preceding_cells=FRAME_SOURCE,
        following_cell="out = len(pd.read_parquet('parts'))",
        rerun_reason="parts",
    ),
    "logging configuration": DifferentialCase(
        "logging.basicConfig(level=5)", following_cell="out = logging.root.level", rerun_reason="logging"
    ),
    "logging configuration through a variable": DifferentialCase(
        "log = logging.getLogger('a'); log.setLevel(5)",
        following_cell="out = logging.getLogger('a').level",
        rerun_reason="log",
    ),
    "recursion limit": DifferentialCase(
        "sys.setrecursionlimit(4321)",
        following_cell="out = sys.getrecursionlimit()",
        rerun_reason="setrecursionlimit",
    ),
    "field limit": DifferentialCase(
        "csv.field_size_limit(9)",
        preceding_cells="import csv",
        following_cell="out = csv.field_size_limit()",
        rerun_reason="field_size",
    ),
    "umask": DifferentialCase("os.umask(0o77)", following_cell="out = os.umask(0)", rerun_reason="umask"),
    "new method": DifferentialCase(
        "pd.Series.mine = 1", following_cell="out = pd.Series.mine", rerun_reason="mine"
    ),
    "polars option": DifferentialCase(
        "pl.Config.set_tbl_rows(2)", following_cell="out = str(pl.Series(range(9)))", rerun_reason="POLARS"
    ),
    "polars option, as a result": DifferentialCase(
        "pl.Config(tbl_rows=2);", following_cell="out = str(pl.Series(range(9)))", rerun_reason="`"
    ),
    "duckdb table": DifferentialCase(
        "duckdb.sql('create table t as select 1')",
        following_cell="out = duckdb.sql('from t').fetchall()",
        rerun_reason="database",
    ),
    "duckdb macro": DifferentialCase(
        "duckdb.sql('create macro f() as 1'); out = 0",
        following_cell="out = duckdb.sql('select f()').fetchall()",
        rerun_reason="default database",
    ),
    "duckdb setting": DifferentialCase(
        "duckdb.sql(\"set default_order = 'desc'\"); out = 0",
        following_cell="out = duckdb.sql('from range(2) order by 1').fetchall()",
        rerun_reason="default database",
    ),
    "open figure": DifferentialCase(
        "plt.plot([1]);",
        preceding_cells=IMPORT_PYPLOT,
        following_cell="out = len(plt.gca().lines)",
        rerun_reason="figure",
    ),
    "thread left running": DifferentialCase(
        "worker = threading.Timer(9, print); worker.daemon = True; worker.start(); del worker",
        preceding_cells="import threading",
        following_cell="out = sum(type(each) is threading.Timer for each in threading.enumerate())",
        rerun_reason="thread",
    ),
}
RESTORABLE_CASES = {
    "variable": DifferentialCase("os.environ['MODE'] = 'fast'", following_cell="out = os.environ['MODE']"),
    "variable by default": DifferentialCase(
        "os.environ.setdefault('MODE', 'fast')", following_cell="out = os.environ['MODE']"
    ),
    "variable that configures Python": DifferentialCase(
        "os.environ['PYTHONHASHSEED'] = str(<N>)", following_cell="out = os.environ['PYTHONHASHSEED']"
    ),
    "temporary directory of a pool": DifferentialCase(
        "os.mkdir(folder); out = os.listdir(folder)",
        preceding_cells="folder = 'joblib_memmapping_folder_1'",
        following_cell="shutil.rmtree(folder, ignore_errors=True)",
    ),
    "variable removed": DifferentialCase(
        "os.environ.pop('MODE', 0);", "os.environ['MODE'] = 'x'", following_cell="out = os.getenv('MODE')"
    ),
    "search path": DifferentialCase(
        "sys.path.append('lib')", "put('lib/m.py', 'out = 1')", following_cell="from m import out"
    ),
    "submodule": DifferentialCase(
        "import xml.dom.minidom", following_cell="out = xml.dom.minidom.__name__", notebook_only=True
    ),
    "pandas option": DifferentialCase(
        "pd.options.display.max_rows = 3", following_cell="out = pd.get_option('display.max_rows')"
    ),
    "numpy errors": DifferentialCase("np.seterr(all='raise');", following_cell="out = np.geterr()"),
    "style": DifferentialCase(
        "plt.style.use('ggplot'); plt.rc('font', size=3)",
        preceding_cells=IMPORT_PYPLOT,
        following_cell="out = dict(plt.rcParams) | {'backend': 0}",
    ),
    "seaborn theme": DifferentialCase(
        "sns.set_theme(style='dark')",
        preceding_cells=f"{IMPORT_PYPLOT}; import seaborn as sns; from matplotlib.colors import to_hex",
        following_cell="out = plt.rcParams['axes.facecolor'], to_hex('b')",
    ),
    "decimal": DifferentialCase(
        "decimal.getcontext().prec = 3",
        preceding_cells="import decimal",
        following_cell="out = decimal.Decimal(1) / 3",
    ),
    "warnings": DifferentialCase(
        "warnings.simplefilter('error')", following_cell="out = warnings.filters[0]"
    ),
    "seed": DifferentialCase(
        "random.seed(<N>); np.random.seed(<N>)", following_cell="out = random.random(), np.random.rand()"
    ),
    "draws": DifferentialCase(
        "random.gauss(); np.random.randn()",
        preceding_cells="random.seed(0); np.random.seed(0)",
        following_cell="out = random.gauss(), np.random.randn()",
    ),
    "elapsed time": DifferentialCase("start = time.time(); time.sleep(0); out = time.time() - start < 99"),
    "elapsed time from datetimes": DifferentialCase(
        "start = datetime.datetime.now(); out = (datetime.datetime.now() - start).days"
    ),
    "set_index is not a setter": DifferentialCase(
        "out = pd.DataFrame.set_index(pd.DataFrame({'v': [<N>]}), 'v').index[0]"
    ),
    "fixed date": DifferentialCase("out = time.strftime('%Y', time.gmtime(0)), pd.Timestamp('2020')"),
    "logging to stderr": DifferentialCase("logging.getLogger('a').warning('x')"),
    "finished threads": DifferentialCase(
        "out = list(ThreadPoolExecutor().map(abs, [-<N>]))",
        preceding_cells="from concurrent.futures import ThreadPoolExecutor",
    ),
    "event loop": DifferentialCase(
        "out = asyncio.run(asyncio.sleep(0, <N>))", preceding_cells="import asyncio"
    ),
    "imported wrapper": DifferentialCase(
        "from os import getcwd, stat", following_cell="out = os.getcwd.__name__"
    ),
}
PYTHON_COMMAND = "[sys.executable, '-S', '-c', 'print(<N>)']"
EXTERNAL_EFFECT_CASES = {
    "subprocess": DifferentialCase(
        f"out = subprocess.check_output({PYTHON_COMMAND})",
        preceding_cells="import subprocess",
        rerun_reason="subprocess",
    ),
    "shell": DifferentialCase("out = os.popen('echo <N>').read()", rerun_reason="subprocess"),
    "today": DifferentialCase(
        "out = date.today().year > 0",
        preceding_cells="from datetime import date",
        rerun_reason="current date",
    ),
    "yesterday": DifferentialCase("out = time.time() - 86400 > 0", rerun_reason="current date"),
    "pandas now": DifferentialCase(
        "out = len(pd.date_range(end='today', periods=2))", rerun_reason="current date"
    ),
    "now in a variable": DifferentialCase(
        "out = pd.Timestamp(end).year > 0", preceding_cells="end = 'now'", rerun_reason="current date"
    ),
    "clock in a variable": DifferentialCase(
        "out = clock().year > 0", preceding_cells="clock = datetime.datetime.now", rerun_reason="current date"
    ),
    "clock as a default": DifferentialCase(
        "out = Event().at.year > 0",
        preceding_cells="""
        from dataclasses import dataclass, field
        @dataclass
        class Event:
            at: object = field(default_factory=datetime.datetime.now)
        """,
        rerun_reason="current date",
    ),
    "clock passed as an argument": DifferentialCase(
        "out = next(iter(datetime.date.today, 0)).year > 0", rerun_reason="current date"
    ),
    "clock in a list": DifferentialCase(
        "out = [read() > 0 for read in [time.time]]", rerun_reason="current date"
    ),
    "clock as a default argument": DifferentialCase(
        "out = stamp() > 0",
        preceding_cells="def stamp(clock=time.time): return clock()",
        rerun_reason="current date",
    ),
    "clock called with None": DifferentialCase(
        "out = time.localtime(None).tm_year > 0", rerun_reason="current date"
    ),
    "installed version": DifferentialCase(
        "out = version('numpy')",
        preceding_cells="from importlib.metadata import version",
        rerun_reason="`version`",
    ),
    "now as a dtype": DifferentialCase(
        "out = len(pd.Series(['now']).astype('datetime64[s]'))", rerun_reason="current date"
    ),
    "clock by name": DifferentialCase(
        "out = getattr(datetime.date, 'today')().year > 0", rerun_reason="current date"
    ),
    "clock through __import__": DifferentialCase(
        "out = __import__('time').time() > 0", rerun_reason="current date"
    ),
    "clock in sql": DifferentialCase(
        "out = duckdb.sql('select current_date is null').fetchall()", rerun_reason="current date"
    ),
    "time ago": DifferentialCase(
        "out = arrow.get('2000-01-01').humanize().endswith('ago')",
        preceding_cells="import arrow",
        rerun_reason="current date",
    ),
    "uuid": DifferentialCase(
        "out = len(uuid4().hex)", preceding_cells="from uuid import uuid4", rerun_reason="new each time"
    ),
    "token": DifferentialCase("import secrets; out = len(secrets.token_hex())", rerun_reason="new each time"),
    "input": DifferentialCase(
        "out = input()", preceding_cells="import io; sys.stdin = io.StringIO('<N>')", rerun_reason="input"
    ),
}


@parametrize_cases(FILE_WRITE_CASES)
def test_written_files_match_plain_python(case, run_source):
    assert_matches_plain_python(case, run_source)


@parametrize_cases(UNRESTORABLE_CASES)
def test_unrestorable_effect_reruns_task(case, run_source):
    assert_matches_plain_python(case, run_source)


@parametrize_cases(RESTORABLE_CASES)
def test_restorable_effect_is_replayed(case, run_source):
    assert_matches_plain_python(case, run_source)


@parametrize_cases(EXTERNAL_EFFECT_CASES)
def test_external_effects_match_plain_python(case, run_source):
    assert_matches_plain_python(case, run_source)
