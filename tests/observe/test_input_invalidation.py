"""A task is reused until an input changes, whichever API it read the input through."""

from tests.observe.differential import DifferentialCase, assert_matches_plain_python, parametrize_cases

TEXT_SETUP = "put('in/a.txt', '<N>'); put('settings.json', '{\"stem\": \"in/a\", \"kind\": \"txt\"}')"
TABLE_SETUP = """
    put('settings.json', '{"stem": "in/a", "kind": "parquet"}'); put('in/a.csv', 'v\\n<N>\\n')
    frame = pd.DataFrame({'v': [<N>]}); frame.to_parquet('in/a.parquet'); frame.to_feather('in/a.arrow')
"""
PARTITIONED_SETUP = (
    "os.makedirs('parts/y=1', exist_ok=True); pd.DataFrame({'v': [<N>]}).to_parquet('parts/y=1/<N>.parquet')"
)
HDF_SETUP = "with h5py.File('a.h5', 'w') as file: file['v'] = [<N>]"
SQLITE_SETUP = (
    "with sqlite3.connect('a.db') as db: "
    "db.executescript('create table if not exists t(v); insert into t values (<N>)')"
)
DUCKDB_SETUP = "with duckdb.connect('a.duck') as db: db.execute('create or replace table t as select <N> v')"
NEW_FILE_SETUP = "put('in/deep/<N>.txt', 'x')"
COMPUTED_NAME_SOURCE = "name = '{stem}.{kind}'.format(**json.loads(Path('settings.json').read_text()))\n"
PATH_HELPER_SOURCE = "def source(): return '.'.join(json.loads(Path('settings.json').read_text()).values())"
MODULE_SETUP = "put('rates.py', 'RATE = <N>\\ndef rate(): return RATE')"

NATIVE_READER_SOURCE = """
import ctypes
def first_byte(name):
    with open(ctypes.CDLL(None).open(name.encode(), 0), 'rb') as file: return file.read(1)
def beside(name): return first_byte(name[:-3] + 'dbf')
def inside(address): return first_byte(address[6:].partition('!')[0])
"""
FILE_CASES = {
    "listed path passed to unknown library": DifferentialCase(
        "out = list(map(codec.first_byte, glob.glob('in/*')))",
        f"put('in/a', '<N>'); put('site-packages/codec.py', {NATIVE_READER_SOURCE!r})",
        "sys.path.append('site-packages'); import codec",
    ),
    "os.path.join result passed to unknown library": DifferentialCase(
        "out = [codec.first_byte(os.path.join('in', name)) for name in Path('in/list').read_text().split()]",
        f"put('in/a', '<N>'); put('in/list', 'a'); put('site-packages/codec.py', {NATIVE_READER_SOURCE!r})",
        "sys.path.append('site-packages'); import codec",
    ),
    "pathlib path passed to unknown library": DifferentialCase(
        "out = [codec.first_byte(str(IN / name)) for name in (IN / 'list').read_text().split()]",
        f"put('in/a', '<N>'); put('in/list', 'a'); put('site-packages/codec.py', {NATIVE_READER_SOURCE!r})",
        "sys.path.append('site-packages'); import codec; IN = Path('in')",
    ),
    "sidecar of a shapefile": DifferentialCase(
        "out = codec.beside('a.shp')",
        f"Path('a.shp').touch(); put('a.dbf', '<N>'); "
        f"put('site-packages/codec.py', {NATIVE_READER_SOURCE!r})",
        "sys.path.append('site-packages'); import codec",
    ),
    "archive member by URL": DifferentialCase(
        "out = codec.inside('zip://a.zip!a.shp')",
        f"put('a.zip', '<N>'); put('site-packages/codec.py', {NATIVE_READER_SOURCE!r})",
        "sys.path.append('site-packages'); import codec",
    ),
    "pathlib": DifferentialCase("out = (Path('in') / 'a.txt').read_text()", TEXT_SETUP),
    "descriptor": DifferentialCase("out = os.read(os.open('in/a.txt', os.O_RDONLY), 9)", TEXT_SETUP),
    "in a thread": DifferentialCase(
        "with ThreadPoolExecutor() as pool: out = pool.submit(Path('in/a.txt').read_text).result()\ndel pool",
        TEXT_SETUP,
        "from concurrent.futures import ThreadPoolExecutor",
    ),
    "linecache": DifferentialCase("import linecache; out = linecache.getline('in/a.txt', 1)", TEXT_SETUP),
    "archive": DifferentialCase(
        "import zipfile; out = zipfile.ZipFile('all.zip').read('a.txt')",
        f"{TEXT_SETUP}; shutil.make_archive('all', 'zip', 'in')",
    ),
    "numpy text": DifferentialCase("out = np.loadtxt('in/a.txt')", TEXT_SETUP),
    "numpy mapped": DifferentialCase(
        "out = np.load('a.npy', mmap_mode='r').tolist()", "np.save('a.npy', [<N>])"
    ),
    "size": DifferentialCase("out = os.path.getsize('a')", "put('a', 'x' * <N>)"),
    "modification time": DifferentialCase(
        "out = Path('a').stat().st_mtime", "put('a', 'x'); os.utime('a', (<N>, <N>))"
    ),
    "permission": DifferentialCase(
        "out = os.access('a', os.X_OK)", "put('a', 'x'); os.chmod('a', 0o600 + <N> * 0o100 % 128)"
    ),
    "mode": DifferentialCase("out = os.stat('a').st_mode", "put('a', 'x'); os.chmod('a', 0o600 + <N>)"),
    "sizes in a listing": DifferentialCase(
        "out = [e.stat().st_size for e in os.scandir('in')]", "put('in/a', 'x' * <N>)"
    ),
    "link": DifferentialCase(
        "out = Path('latest').resolve().name",
        "put('v<N>', ''); os.symlink('v<N>', 'new'); os.replace('new', 'latest')",
    ),
    "missing file raises OSError": DifferentialCase(
        "try: out = Path('2.txt').read_text()\nexcept OSError: out = None", "put('<N>.txt', 'x')"
    ),
    "missing directory probed by is_dir": DifferentialCase("out = Path('2').is_dir()", "os.mkdir('<N>')"),
    "missing file probed by a library": DifferentialCase(
        "import configparser; out = configparser.ConfigParser().read('2.ini')", "put('<N>.ini', '')"
    ),
    "walk": DifferentialCase(
        "out = sorted(n for _, _, names in os.walk('in') for n in names)", NEW_FILE_SETUP
    ),
    "listing by a full path": DifferentialCase(
        "out = sorted(os.listdir(os.path.abspath('in/deep')))", NEW_FILE_SETUP
    ),
    "recursive glob": DifferentialCase("out = sorted(Path('in').rglob('*.txt'))", NEW_FILE_SETUP),
    "glob across directories": DifferentialCase(
        "out = sorted(glob.glob('in/*/a.txt'))", "put('in/<N>/a.txt', '')"
    ),
    "glob in initially missing directory": DifferentialCase(
        "out = list(Path('2').glob('*'))", "put('<N>/a', '')"
    ),
    "parquet": DifferentialCase(f"{COMPUTED_NAME_SOURCE}out = pd.read_parquet(name).v[0]", TABLE_SETUP),
    "arrow": DifferentialCase("out = pq.read_table(source()).to_pydict()", TABLE_SETUP, PATH_HELPER_SOURCE),
    "arrow csv": DifferentialCase(
        "import pyarrow.csv; out = pyarrow.csv.read_csv(source()[:5] + 'csv')",
        TABLE_SETUP,
        PATH_HELPER_SOURCE,
    ),
    "arrow mapped": DifferentialCase(
        "out = pa.ipc.open_file(pa.memory_map('in/a.arrow')).read_all()", TABLE_SETUP
    ),
    "arrow directory": DifferentialCase("out = pq.read_table('parts').num_rows", PARTITIONED_SETUP),
    "arrow data set": DifferentialCase(
        "out = data.to_table().to_pydict()",
        TABLE_SETUP,
        "import pyarrow.dataset as ds; data = ds.dataset('in/a.parquet'); data.to_table();",
    ),
    "pandas directory": DifferentialCase("out = len(pd.read_parquet(Path('parts')))", PARTITIONED_SETUP),
    "polars": DifferentialCase("out = pl.read_parquet(source()).item()", TABLE_SETUP, PATH_HELPER_SOURCE),
    "polars pattern": DifferentialCase(
        "out = len(pl.scan_parquet('parts/**/*.parquet').collect())", PARTITIONED_SETUP
    ),
    "polars list": DifferentialCase("out = pl.scan_csv(glob.glob('in/*.csv')).collect().item()", TABLE_SETUP),
    "duckdb, name from a file": DifferentialCase(
        "out = duckdb.sql(f\"from '{source()}'\").fetchall()", TABLE_SETUP, PATH_HELPER_SOURCE
    ),
    "duckdb, parameter": DifferentialCase(
        "out = duckdb.connect().execute('from read_parquet(?)', [source()]).fetchall()",
        TABLE_SETUP,
        PATH_HELPER_SOURCE,
    ),
    "duckdb, paths from a glob": DifferentialCase(
        "out = [duckdb.read_csv(str(p)).fetchall() for p in Path('in').glob('*.csv')]", TABLE_SETUP
    ),
    "duckdb, pattern": DifferentialCase(
        "out = len(duckdb.sql(\"from 'parts/*/*.parquet'\"))", PARTITIONED_SETUP
    ),
    "duckdb, query in a file": DifferentialCase(
        "out = duckdb.sql(Path('q.sql').read_text()).fetchall()",
        f"{TABLE_SETUP}    put('q.sql', 'from \"in/a.csv\"')",
    ),
    "duckdb, unquoted": DifferentialCase(
        "out = duckdb.sql('select v from a.csv').fetchall()", "put('a.csv', 'v\\n<N>')"
    ),
    "duckdb, file": DifferentialCase(
        "out = duckdb.connect('a.duck', read_only=True).sql('from t').fetchall()", DUCKDB_SETUP
    ),
    "hdf5": DifferentialCase("out = h5py.File('.'.join(['a', 'h5']))['v'][0]", HDF_SETUP),
    "sqlite": DifferentialCase(
        "out = pd.read_sql('select v from t', sqlite3.connect(Path('a.db'))).v.sum()", SQLITE_SETUP
    ),
    "sqlite, attached": DifferentialCase(
        "out = sqlite3.connect('').executescript(\"attach 'a.db' as a\")"
        ".execute('select v from t').fetchall()",
        SQLITE_SETUP,
    ),
    "image": DifferentialCase(
        "out = plt.imread('a.png').shape",
        "import matplotlib.pyplot as plt; plt.imsave('a.png', np.eye(<N>))",
        "import matplotlib.pyplot as plt",
    ),
}
OPEN_HANDLE_CASES = {
    "file": DifferentialCase(
        "out = file.read()", TEXT_SETUP, "file = open('in/a.txt')", rerun_reason="open file"
    ),
    "hdf5": DifferentialCase(
        "out = data[0]", HDF_SETUP, "data = h5py.File('a.h5')['v']", rerun_reason="holds"
    ),
    "sqlite": DifferentialCase(
        "out = db.execute('select v from t').fetchall()",
        SQLITE_SETUP,
        "db = sqlite3.connect('a.db')",
    ),
    "duckdb view": DifferentialCase(
        "out = duckdb.sql('from v').fetchall()",
        TABLE_SETUP,
        "duckdb.sql(\"create view v as from 'in/a.csv'\")",
    ),
    "chunks": DifferentialCase(
        "out = next(chunks).v[0]",
        TABLE_SETUP,
        "chunks = pd.read_csv('in/a.csv', chunksize=1)",
        rerun_reason="holds",
    ),
    "parquet": DifferentialCase(
        "out = file.read().to_pydict()",
        TABLE_SETUP,
        "file = pq.ParquetFile('in/a.parquet')",
        rerun_reason="holds",
    ),
    "generator": DifferentialCase(
        "out = next(lines)",
        TEXT_SETUP,
        "lines = (line for line in open('in/a.txt'))",
        rerun_reason="generator",
    ),
}
ENVIRONMENT_SETUP = "os.environ['REGION'] = 'r<N>'"
PROCESS_STATE_CASES = {
    "getenv": DifferentialCase("out = getenv('REGION')", ENVIRONMENT_SETUP, "from os import getenv"),
    "expandvars": DifferentialCase("out = os.path.expandvars('$REGION/x')", ENVIRONMENT_SETUP),
    "copy of the environment": DifferentialCase("out = {**os.environ}['REGION']", ENVIRONMENT_SETUP),
    "variable by prefix": DifferentialCase(
        "out = [k for k in os.environ if k[:3] == 'MY_']", "os.environ['MY_<N>'] = ''"
    ),
    "variable as bytes": DifferentialCase("out = os.environb[b'REGION']", ENVIRONMENT_SETUP),
    "initially unset variable": DifferentialCase("out = 'MY_2' in os.environ", "os.environ['MY_<N>'] = ''"),
    "home directory": DifferentialCase(
        "out = Path.home().name", "os.environ['HOME'] = os.path.abspath('../h<N>')"
    ),
    "time zone": DifferentialCase(
        "out = str(datetime.datetime.fromtimestamp(0))", "os.environ['TZ'] = 'XXX-<N>'", "time.tzset()"
    ),
    "arguments": DifferentialCase("out = sys.argv[1]", preceding_cells="sys.argv[1:] = ['<N>']"),
    "working directory": DifferentialCase("out = Path.cwd().name", "os.mkdir('<N>')", "os.chdir('<N>')"),
    "absolute path": DifferentialCase(
        "out = os.path.abspath('a')[-3:]", "os.mkdir('<N>')", "os.chdir('<N>')"
    ),
    "working directory through imported getcwd": DifferentialCase(
        "out = getcwd()[-1]", "os.mkdir('<N>')", "from os import getcwd; os.chdir('<N>')"
    ),
    "relative path": DifferentialCase(
        "out = Path('a').read_text()", "put('<N>/a', '<N>')", "os.chdir('<N>')"
    ),
}
MODULE_CASES = {
    "imported by a preceding cell": DifferentialCase("out = rate()", MODULE_SETUP, "from rates import rate"),
    "imported by the task": DifferentialCase("from rates import RATE as out", MODULE_SETUP),
    "imported by a helper": DifferentialCase(
        "out = get()", MODULE_SETUP, "def get():\n    import rates\n    return rates.RATE"
    ),
    "imported by name": DifferentialCase(
        "out = importlib.import_module('ra' + 'tes').RATE", MODULE_SETUP, "import importlib"
    ),
    "library imported by name": DifferentialCase(
        "out = import_module('polars').read_csv('a.csv').item()",
        "put('a.csv', 'v\\n<N>')",
        "from importlib import import_module",
    ),
    "imported by the builtin": DifferentialCase(
        "out = __import__('rates').RATE", MODULE_SETUP, "import rates as _rates"
    ),
    "relative import in a function": DifferentialCase(
        "out = kit.get()",
        "put('kit/__init__.py', 'def get():\\n from . import b\\n return b.X'); put('kit/b.py', 'X = <N>')",
        "import kit",
    ),
    "imported from a path": DifferentialCase(
        """
        def load(spec):
            spec.loader.exec_module(module := util.module_from_spec(spec))
            return module.RATE
        out = load(util.spec_from_file_location('rates', 'rates.py'))
        """,
        MODULE_SETUP,
        "from importlib import util",
    ),
    "run from a path": DifferentialCase(
        "import runpy; out = runpy.run_path('rates.py')['RATE']", MODULE_SETUP
    ),
    "reads a file as it loads": DifferentialCase(
        "from conf import X as out", f"{TEXT_SETUP}; put('conf.py', 'X = open(\"in/a.txt\").read()')"
    ),
    "optional import": DifferentialCase(
        "try: from extra2 import out\nexcept ImportError: out = 0", "put('extra<N>.py', 'out = 5')"
    ),
    "has a clock that is not called": DifferentialCase(
        "out = kit.rate()",
        "put('kit.py', 'import time\\ndef rate(): return <N>\\ndef day(): return time.time()')",
        "import kit",
    ),
}
FRAME_SOURCE = "frame = pd.DataFrame({'v': [1, 2, 3], 'w': [2, 5, 4]}); limit = <N>\n"
DYNAMIC_NAME_CASES = {
    "query": DifferentialCase("out = len(frame.query('v > @limit'))", preceding_cells=FRAME_SOURCE),
    "query in a variable": DifferentialCase(
        "out = len(frame.query(rules[0]))", preceding_cells=FRAME_SOURCE + "rules = ['v > @limit']"
    ),
    "query from a file": DifferentialCase(
        "out = len(frame.query(Path('q').read_text()))",
        "put('q', 'v > @limit')",
        FRAME_SOURCE,
        rerun_reason="`limit`",
    ),
    "pandas.eval": DifferentialCase("out = pd.eval('limit + 1')", preceding_cells=FRAME_SOURCE),
    "eval in a helper": DifferentialCase(
        "out = get('limit')", preceding_cells=FRAME_SOURCE + "def get(name): return eval(name)"
    ),
    "name built for globals": DifferentialCase("out = globals()['li' + 'mit']", preceding_cells=FRAME_SOURCE),
    "format_map": DifferentialCase("out = '{limit}'.format_map(globals())", preceding_cells=FRAME_SOURCE),
    "sql over a frame": DifferentialCase(
        "out = duckdb.sql('from things').fetchall()", preceding_cells="things = pd.DataFrame({'v': [<N>]})"
    ),
    "sql over a local": DifferentialCase(
        "mine = frame + limit\nout = duckdb.sql('from mine').fetchall()", preceding_cells=FRAME_SOURCE
    ),
    "sql over a built name": DifferentialCase(
        "out = [duckdb.sql(f'from part{i}').fetchall() for i in [0]]",
        preceding_cells="part0 = pd.DataFrame({'v': [<N>]})",
        rerun_reason="`part0`",
    ),
    "subclasses": DifferentialCase(
        "out = [each.__name__ for each in Base.__subclasses__()]",
        preceding_cells="class Base: pass\nclass Kind<N>(Base): pass",
        notebook_only=True,
    ),
    "polars sql": DifferentialCase(
        "out = pl.sql('select v from things').collect().item()",
        preceding_cells="things = pl.DataFrame({'v': [<N>]})",
    ),
}
TEXT_FORMATTER = "get_ipython().display_formatter.formatters['text/plain']"
SETTING_CASES = {
    "pandas": DifferentialCase(
        "out = repr(pd.Series([1 / 3]))", preceding_cells="pd.options.display.precision = <N>"
    ),
    "numpy": DifferentialCase(
        "out = str(np.ones(1) / 3)", preceding_cells="np.set_printoptions(precision=<N>)"
    ),
    "polars": DifferentialCase(
        "out = str(pl.Series([1 / 3]))", preceding_cells="pl.Config.set_float_precision(<N>);"
    ),
    "decimal": DifferentialCase(
        "out = Decimal(1) / 3", preceding_cells="from decimal import *; getcontext().prec = <N>"
    ),
    "patched library": DifferentialCase("out = json.mark", preceding_cells="json.mark = <N>"),
    "global of a patch": DifferentialCase(
        "out = json.mark()", preceding_cells="json.mark = lambda: late\n---\nlate = <N>", notebook_only=True
    ),
    "global of an accessor": DifferentialCase(
        "out = pd.Series().mine.value",
        preceding_cells="""
        @pd.api.extensions.register_series_accessor('mine')
        class Mine:
            def __init__(self, series): self.value = late
        ---
        late = <N>
        """,
        notebook_only=True,
    ),
    "patched by a module": DifferentialCase(
        "out = json.mark",
        "put('setup.py', 'import json\\njson.mark = <N>')",
        "import setup",
        notebook_only=True,
    ),
    "precision of a result": DifferentialCase("1 / 3", preceding_cells="%precision <N>", notebook_only=True),
    "formatter": DifferentialCase(
        "1 / 3",
        preceding_cells=f"digits = <N>\n---\n{TEXT_FORMATTER}.for_type("
        f"float, lambda x, p, _: p.text(f'{{x:.{{digits}}f}}'));",
        notebook_only=True,
    ),
    "global of a formatter": DifferentialCase(
        "1 / 3",
        preceding_cells=f"plain = {TEXT_FORMATTER}\nplain.for_type(float, lambda x, p, _: p.text(late));"
        "\n---\nlate = '<N>'",
        notebook_only=True,
    ),
    "configured by a module's function": DifferentialCase(
        "out = pl.Series(range(99)).sample(2).to_list()",
        "put('tools.py', 'import polars as pl\\ndef seed_all(n): pl.set_random_seed(n)')",
        "from tools import seed_all\nseed_all(<N>)",
        rerun_reason="seeded generator",
    ),
    "configured by an edited function": DifferentialCase(
        "out = str(pl.Series([1 / 3]))",
        "put('tools.py', 'import polars as pl\\ndef set_up(): pl.Config.set_float_precision(<N>)')",
        "import tools\ntools.set_up()",
    ),
    "configured from the environment": DifferentialCase(
        "out = logging.getLogger().level",
        "os.environ['LEVEL'] = ['INFO', 'ERROR'][<N> - 1]",
        "logging.basicConfig(level=os.environ['LEVEL'], force=True)",
    ),
    "configured from a file": DifferentialCase(
        "out = str(pl.Series([1 / 3]))",
        "put('style.json', '<N>')",
        "digits = json.loads(Path('style.json').read_text()); _ = pl.Config.set_float_precision(digits)",
    ),
    "configured through an alias": DifferentialCase(
        "out = plt.cm.viridis(np.nan)",
        preceding_cells="import matplotlib.pyplot as plt\ncolors = plt.cm.viridis\n"
        "colors.set_bad('xrb'[<N>])",
        notebook_only=True,
    ),
    "configured through an alias from another cell": DifferentialCase(
        "out = plt.cm.viridis(np.nan)",
        preceding_cells="import matplotlib.pyplot as plt\ncolors = plt.cm.viridis\n"
        "---\ncolors.set_bad('xrb'[<N>])",
        notebook_only=True,
    ),
    "instance setting": DifferentialCase(
        "graph = nx.path_graph(2); nx.set_node_attributes(graph, size, 'size'); out = dict(graph.nodes)",
        preceding_cells="import networkx as nx; size = <N>",
        notebook_only=True,
    ),
    "setting of an indirectly called library": DifferentialCase(
        "out = str(duckdb.sql('select 1 / 3').df())",
        preceding_cells="pd.set_option('display.precision', <N>)",
    ),
    "log level": DifferentialCase(
        "out = logging.getLogger('a').level",
        preceding_cells="log = logging.getLogger('a'); log.setLevel(<N>)",
    ),
    "seed": DifferentialCase("out = random.random()", preceding_cells="random.seed(<N>)"),
    "seed, through a library": DifferentialCase(
        "out = pd.Series(range(99)).sample(2).tolist()", preceding_cells="np.random.seed(<N>)"
    ),
    "earlier draws": DifferentialCase(
        "out = np.random.rand()", preceding_cells="np.random.seed(0); _ = np.random.rand(<N>)"
    ),
    "bound method of a generator": DifferentialCase(
        "out = draw()", preceding_cells="from random import random as draw; random.seed(<N>)"
    ),
}


@parametrize_cases(FILE_CASES)
def test_file_change_invalidates_task(case, run_source):
    assert_matches_plain_python(case, run_source)


@parametrize_cases(OPEN_HANDLE_CASES)
def test_change_to_file_of_open_handle_invalidates_task(case, run_source):
    assert_matches_plain_python(case, run_source)


@parametrize_cases(PROCESS_STATE_CASES)
def test_process_state_change_invalidates_task(case, run_source):
    assert_matches_plain_python(case, run_source)


@parametrize_cases(MODULE_CASES)
def test_module_change_invalidates_task(case, run_source):
    assert_matches_plain_python(case, run_source)


@parametrize_cases(DYNAMIC_NAME_CASES)
def test_change_to_variable_named_in_string_invalidates_task(case, run_source):
    assert_matches_plain_python(case, run_source)


@parametrize_cases(SETTING_CASES)
def test_setting_change_invalidates_task(case, run_source):
    assert_matches_plain_python(case, run_source)
