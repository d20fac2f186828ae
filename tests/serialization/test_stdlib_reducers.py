"""Tasks that leave closed handles, unpicklable objects or filled caches in the namespace are reused."""

from tests.observe.differential import DifferentialCase, assert_matches_plain_python, parametrize_cases

WRITE_CSV = "put('a.csv', 'v\\n<N>')"
WRITE_ZIP = "import zipfile\nwith zipfile.ZipFile('a.zip', 'w') as z: z.writestr('a', '<N>')"
IMPORT_POOL = "from concurrent.futures import ThreadPoolExecutor"
CACHED_LOADER = (
    "import functools\n@functools.{}\ndef load(name, mode='r'): return [open(name + '.csv').read()]\n"
)


def create_case(task, expression, setup="", preceding_cells=""):
    """Return a case in which a following cell evaluates `expression` on the variables of `task`."""
    return DifferentialCase(task, setup, preceding_cells, f"out = {expression}", notebook_only=True)


CLOSED_HANDLE_CASES = {
    "archive": create_case(
        "with ZipFile('a.zip') as z, z.open('a') as f: text = f.read()",
        "text, z.namelist(), z.fp, f.closed, f.name",
        WRITE_ZIP,
        "from zipfile import ZipFile",
    ),
    "hdf5": create_case("with h5py.File('a.h5', 'w') as f: f['v'] = 1", "f, bool(f)"),
    "sqlite": create_case("connection = sqlite3.connect(':memory:'); connection.close()", "type(connection)"),
    "duckdb": create_case(
        "with duckdb.connect() as connection: v = connection.sql('select <N>').fetchall()",
        "v, type(connection)",
    ),
    "csv reader": create_case(
        "with open('a.csv') as f: rows = list(reader := csv.DictReader(f))",
        "rows, reader.fieldnames, reader.reader.line_num",
        WRITE_CSV,
        "import csv",
    ),
    "csv writer": create_case(
        "with open('b.csv', 'w') as f: writer = csv.writer(f)", "type(writer)", preceding_cells="import csv"
    ),
    "temporary file": create_case(
        "with tempfile.NamedTemporaryFile() as f: f.write(b'x')",
        "f.closed",
        preceding_cells="import tempfile",
    ),
    "pool": create_case(
        "with ThreadPoolExecutor() as pool: future = pool.submit(abs, <N>)",
        "future.result()",
        preceding_cells=IMPORT_POOL,
    ),
    "progress bar": create_case(
        "with tqdm(total=2) as bar: bar.update(<N>)",
        "bar.n, bar.total",
        preceding_cells="from tqdm import tqdm",
    ),
}
UNPICKLABLE_VALUE_CASES = {
    "match": create_case(
        "for m in re.finditer('a(.)', 'a0 a<N>'): pass", "m, m[1]", preceding_cells="import re"
    ),
    "exhausted generator": create_case(
        "squares = (n * n for n in [<N>]); total = sum(squares)", "total, list(squares)"
    ),
    "open npz file": create_case(
        "total = arrays['v'].sum()",
        "total, arrays['v']",
        "np.savez('a.npz', v=[<N>])",
        "%%task load\narrays = np.load('a.npz')",
    ),
    "view of a dict": create_case("d = {'a': 1}; keys = d.keys()", "d.update(b=2), keys"),
    "memoryview": DifferentialCase(
        "data = bytearray(1); view = memoryview(data)",
        following_cell="data[0] = 1; out = view[0]",
        rerun_reason="memory",
        notebook_only=True,
    ),
    "polars function": DifferentialCase(
        "plus = pl.col('v').map_batches(lambda v: v + step, pl.Int64)",
        preceding_cells="step = 0",
        following_cell="step = 1; out = pl.DataFrame({'v': [1]}).select(plus).item()",
        rerun_reason="calls Python",
        notebook_only=True,
    ),
    "dispatcher": DifferentialCase(
        "out = show(1)",
        preceding_cells="""
        from functools import singledispatch
        show = singledispatch(lambda _: 0); show.register(int, lambda _: <N>)
        """,
    ),
    "search tree": DifferentialCase(
        "out = model.predict([[<N>]])",
        preceding_cells="""
        from sklearn.neighbors import KNeighborsRegressor
        model = KNeighborsRegressor(1, algorithm='kd_tree').fit([[1], [2]], [3, 4])
        """,
    ),
    "changed by loading": create_case(
        "size = len(box.items)",
        "size",
        preceding_cells="""
        %%task make
        class Box:
            def __setstate__(self, state): vars(self).update(state, loaded=True)
        box = Box(); box.items = [0] * <N>
        """,
    ),
}
LRU_CACHE_CASES = {
    "filled by a preceding cell": DifferentialCase(
        "out = load('a')", WRITE_CSV, CACHED_LOADER.format("cache") + "load('a');"
    ),
    "filled by a preceding task": create_case(
        "second = load('a', mode='r')",
        "second, first is second",
        WRITE_CSV,
        CACHED_LOADER.format("lru_cache") + "%%task fill\nfirst = load('a', mode='r')",
    ),
    "filled by the task": DifferentialCase(
        "load('a').append(0)",
        WRITE_CSV,
        CACHED_LOADER.format("lru_cache(2)"),
        "out = load('a'), load.cache_info().currsize",
    ),
    "in a module that the task loads": DifferentialCase(
        "from models import load; out = load('a')",
        f"{WRITE_CSV}; put('models.py', {CACHED_LOADER.format('cache')!r})",
    ),
}
WRITE_PICKLE = "Path('a.pkl').write_bytes(b'c{}\\nModel\\n(tR.')"
MODEL = "class Model:\n    def predict(self): return <N>"
PREDICT = "out = pickle.loads(Path('a.pkl').read_bytes()).predict()"
PICKLE_FILE_CASES = {
    "notebook": DifferentialCase(
        PREDICT, WRITE_PICKLE.format("__main__"), f"import pickle\n{MODEL}", notebook_only=True
    ),
    "module": DifferentialCase(
        PREDICT, f"{WRITE_PICKLE.format('models')}; put('models.py', {MODEL!r})", "import pickle"
    ),
}


@parametrize_cases(CLOSED_HANDLE_CASES)
def test_closed_handle_is_restored(case, run_source):
    assert_matches_plain_python(case, run_source)


@parametrize_cases(UNPICKLABLE_VALUE_CASES)
def test_unpicklable_value_matches_plain_python(case, run_source):
    assert_matches_plain_python(case, run_source)


@parametrize_cases(LRU_CACHE_CASES)
def test_lru_cache_entries_are_restored(case, run_source):
    assert_matches_plain_python(case, run_source)


@parametrize_cases(PICKLE_FILE_CASES)
def test_class_referenced_by_pickle_file_is_dependency(case, run_source):
    assert_matches_plain_python(case, run_source)


@parametrize_cases(
    {
        "class attribute": DifferentialCase(
            "Model.fits += 1", preceding_cells="class Model: fits = 0", following_cell="out = Model.fits"
        )
    }
)
def test_class_mutation_is_restored(case, run_source):
    assert_matches_plain_python(case, run_source)
