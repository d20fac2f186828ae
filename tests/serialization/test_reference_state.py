"""An unchanged value is not fingerprinted again, and every change to it is detected."""

import sys
from types import ModuleType
from unittest.mock import Mock

import pytest

from nbdag.serialization import snapshot_cache
from nbdag.serialization.fingerprints import compute_snapshot
from nbdag.serialization.reference_state import capture_reference_state

DEFINITIONS = """
def make_counter(count, step):
    def get_count(self, offset=[0], *, scale=1):
        return count, step
    return get_count
class Base:
    registry = {'a': [1]}
class OtherBase:
    pass
class Term(Base):
    limit: int = 1
    get_count = make_counter(0, [1])
    def __init__(self, name, *children):
        super().__init__()
        self.name, self.children, self.tags = name, children, ['x']
    def scale(self, factor: int):
        return factor
    @property
    def size(self):
        return 1
    @staticmethod
    def parse(text=''):
        return text
class OtherTerm(Base):
    pass
value = Term('root', Term('leaf'))
"""
MUTATIONS = [
    "value.name = 'other'",
    "value.labels = vars(value).pop('tags')",
    "value.__dict__ = {'name': 'root'}",
    "value.__class__ = OtherTerm",
    "value.children[0].tags.append('y')",
    "value.children[0].tags[0] = 'y'",
    "Term.limit = True",
    "Term.extra = 1",
    "del Term.parse",
    "Term.scale = lambda self: 2",
    "Term.__bases__ = (OtherBase,)",
    "Term.__qualname__ = 'Renamed'",
    "Term.__annotations__['limit'] = str",
    "Base.registry['a'].append(2)",
    "Base.registry['b'] = Base.registry.pop('a')",
    "Term.scale.__code__ = (lambda self, factor: 2).__code__",
    "Term.scale.__defaults__ = (2,)",
    "Term.scale.__doc__ = 'text'",
    "Term.scale.__annotations__['factor'] = str",
    "Term.size.fget.__annotations__['return'] = str",
    "Term.scale.call_count = 1",
    "Term.parse.__defaults__ = ('x',)",
    "Term.size.__init__(lambda self: 2)",
    "Term.get_count.__defaults__[0].append(1)",
    "Term.get_count.__kwdefaults__['scale'] = 2",
    "Term.get_count.__closure__[0].cell_contents = 5",
    "del Term.get_count.__closure__[0].cell_contents",
    "Term.get_count.__closure__[1].cell_contents.append(2)",
]

STANDARD_VALUES = """
import collections, dataclasses, enum, fractions, re, typing
Pair = collections.namedtuple('Pair', 'left right')
class Color(enum.Enum):
    RED = 1
@dataclasses.dataclass
class Row:
    cells: list[int] | None = dataclasses.field(default_factory=list)
    label: typing.Optional[typing.Set[str]] = None
exec('def get_rate(): return RATES[0]\\nRATES = [1]', helpers := {'__name__': 'helpers'})
items, members, queue, counts = [], {1, 2}, collections.deque([1]), collections.Counter('ab')
groups, ordered = collections.defaultdict(list), collections.OrderedDict(a=1, b=2)
pair, row, ratio = Pair(1, []), Row(), fractions.Fraction(1, 2)
value = [members, queue, counts, groups, ordered, pair, row, ratio, Color.RED, helpers['get_rate']]
value += [items.append, Term('leaf').scale, re.compile('a').findall]
"""
STANDARD_READS = (
    "repr(value), pair._replace(left=2), Color(1), dataclasses.asdict(row), helpers['get_rate']()"
)
STANDARD_MUTATIONS = [
    "members.add(3)",
    "queue.appendleft(0)",
    "queue.__init__([1], 5)",
    "counts['a'] += 1",
    "counts.label = 'letters'",
    "groups[0]",
    "groups.default_factory = set",
    "ordered.move_to_end('a')",
    "pair.right.append(1)",
    "Pair.left.__doc__ = 'text'",
    "Pair.__new__.__defaults__ = (0,)",
    "row.cells.append(1)",
    "dataclasses.fields(Row)[0].repr = False",
    "Color.RED.code = 1",
    "helpers['RATES'][0] = 2",
    "helpers['RATES'] = [2]",
    "items.append(1)",
    "value[-2].__self__.name = 'other'",
]

LIBRARY_VALUES = """
import numpy as np, pandas as pd
from sklearn.ensemble import RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
array = np.arange(6.0).reshape(2, 3)
frame = pd.DataFrame(
    {
        'number': [1, 2],
        'other': [3, 4],
        'text': ['a', 'b'],
        'category': pd.Categorical(['u', 'v']),
        'time': pd.date_range('2020', periods=2, tz='UTC'),
        'period': pd.period_range('2020', periods=2),
        'nullable': pd.array([1, None]),
        'items': [[1], [pd.Timestamp('2020'), pd.NaT]],
    },
    pd.MultiIndex.from_tuples([(1, 'x'), (2, 'y')]),
)
frame.attrs['tags'] = []
series = pd.Series([1.0, 2.0], pd.date_range('2020', periods=2))
model = make_pipeline(StandardScaler(), RandomForestRegressor(2, random_state=0)).fit(array, [0, 1])
grouped = pd.DataFrame({'key': ['a', 'b'], 'x': [1, 2]}).groupby('key')
value = [array, array.T[::2], frame, series, grouped, grouped['x'], model, np.float64(1), pd]
"""
LIBRARY_READS = """
repr(frame), frame.groupby('text').number.sum(), series.loc['2020'], model.predict(array), grouped.x.sum()
"""
LIBRARY_MUTATIONS = [
    "array[1, 1] = 9",
    "array.resize((3, 2))",
    "array.flags.writeable = False",
    "frame.iloc[0, 0] = 9",
    "frame['new'] = 1",
    "del frame['other']",
    "frame.iloc[0, 2] = 'c'",
    "frame.iloc[0, 3] = 'v'",
    "frame.iloc[0, 4] = pd.NaT",
    "frame['period'].array[0] = pd.NaT",
    "frame.iloc[0, 6] = pd.NA",
    "frame['items'].iloc[0].append(2)",
    "frame.columns = list('abcdefgh')",
    "frame.columns.name = 'fields'",
    "frame.index.names = ['first', 'second']",
    "frame.index = [2, 1]",
    "frame.attrs['tags'].append(1)",
    "frame.flags.allows_duplicate_labels = False",
    "frame.label = 'sales'",
    "grouped.obj.iloc[0, 1] = 5",
    "grouped.sort = False",
    "series.name = 'total'",
    "series.array[0] = 5",
    "series.index.freq = None",
    "model.set_params(standardscaler__with_mean=False)",
    "model[0].mean_[0] = 9",
    "model[1].estimators_.pop()",
    "model[1][0].tree_.threshold[0] = 9",
    "model[1][0].tree_.value[0] = 9",
]


@pytest.fixture
def namespace(monkeypatch):
    module = ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", module)
    exec(DEFINITIONS, vars(module))
    return vars(module)


@pytest.mark.parametrize("mutation", MUTATIONS)
def test_mutation_outdates_the_state(namespace, mutation):
    snapshot = compute_snapshot(namespace["value"], namespace)
    state = capture_reference_state(namespace["value"], namespace)
    assert compute_snapshot(namespace["value"], namespace).digest == snapshot.digest
    assert state.is_current()
    exec(mutation, namespace)
    assert not state.is_current()
    assert compute_snapshot(namespace["value"], namespace).digest != snapshot.digest


@pytest.mark.parametrize("mutation", [*STANDARD_MUTATIONS, *LIBRARY_MUTATIONS])
def test_mutation_of_library_object_outdates_the_state_and_reading_does_not(namespace, mutation):
    is_standard = mutation in STANDARD_MUTATIONS
    exec(STANDARD_VALUES if is_standard else LIBRARY_VALUES, namespace)
    state = capture_reference_state(namespace["value"], namespace)
    digest = compute_snapshot(namespace["value"], namespace).digest
    exec(STANDARD_READS if is_standard else LIBRARY_READS, namespace)
    assert state.is_current()
    assert compute_snapshot(namespace["value"], namespace).digest == digest
    exec(mutation, namespace)
    assert not state.is_current()
    assert compute_snapshot(namespace["value"], namespace).digest != digest


@pytest.mark.parametrize(
    "statement",
    [
        "value.data = bytearray(1)",
        "value.data = set(range(2000))",
        "value.data = iter([1])",
        "value.data = [[] for _ in range(2000)]",
        "Base.__getstate__ = lambda self: DEFAULT_STATE\nDEFAULT_STATE = {}",
        "class Items(list): pass\nvalue.data = Items()",
        "class Slotted: __slots__ = ('x',)\nvalue.data = Slotted()",
        "import random\nvalue.data = random.Random(0)",
        "class Resource:\n    def __del__(self): pass\nvalue.data = Resource()",
        "import numpy as np\nvalue.data = np.zeros(100_000)",
        "import numpy as np\nvalue.data = np.zeros(2, [('x', int)])",
        "import numpy as np\nvalue.data = np.frombuffer(bytearray(16))[:1]",
        "import numpy as np\nvalue.data = np.ma.array([1])",
        "import pandas as pd\nvalue.data = pd.Series([1], dtype='int64[pyarrow]')",
        "import pandas as pd\nclass Table(pd.DataFrame): pass\nvalue.data = Table()",
    ],
)
def test_value_with_other_state_is_not_supported(namespace, statement):
    exec(statement, namespace)
    assert capture_reference_state(namespace["value"], namespace) is None


def test_unchanged_input_is_not_fingerprinted_by_each_reader(shell, monkeypatch):
    readers = [f"%%task read{index}\nsize{index} = value.scale({index})" for index in range(8)]
    monkeypatch.setattr("nbdag.engine.engine.SNAPSHOT_IDLE_EXPIRY_SECONDS", 600)
    shell.write_cells([f"%%task define{DEFINITIONS}", *readers])
    shell.run_cell(0), shell.run_cell(1)
    spy = Mock(wraps=compute_snapshot)
    monkeypatch.setattr(snapshot_cache, "compute_snapshot", spy)
    for index in range(2, 9):
        shell.run_cell(index)
    assert shell.ipython.user_ns["size7"] == 7
    assert not any(call.args[0] is shell.ipython.user_ns["value"] for call in spy.call_args_list)


def test_class_mutation_after_unchanged_reads_is_replayed(shell):
    shell.run_all(
        [
            f"%%task define{DEFINITIONS}",
            "%%task first\nfirst = value.limit",
            "%%task second\nsecond = value.limit",
            "%%task change\nvalue.registry['a'].append(2)",
            "%%task last\nlast = list(value.registry['a'])",
        ]
    )
    shell.restart()
    shell.run_all()
    assert set(shell.get_states().values()) == {"cached"}
    assert shell.evaluate_literal("last, Base.registry") == ([1, 2], {"a": [1, 2]})


def test_assignment_to_an_enum_member_is_undone(shell):
    definition = (
        "%%task define\nimport enum\nclass Color(enum.Enum):\n    RED = 1\n    def __init__(self, _):"
    )
    change = "%%task change\nfor color in Color:\n    color.count += 1"
    shell.run_all([f"{definition}\n        self.count = 0", change])
    shell.run_cell(shell.edit_cell("+= 1", "+= 2"))
    assert shell.evaluate_literal("Color.RED.count") == 2


def test_frame_keeps_its_fingerprint_across_unrelated_tasks_until_an_alias_mutates_it(shell, monkeypatch):
    monkeypatch.setattr("nbdag.engine.engine.SNAPSHOT_IDLE_EXPIRY_SECONDS", 600)
    shell.write_cells(
        [
            "%%task create\nimport pandas as pd\nframe = pd.DataFrame({'a': [1, 2]})\nframes = [frame]",
            "%%task unrelated\nnames = sorted({'b', 'a'})",
            "%%task before\nbefore = int(frame.a.sum())",
            "%%task change\nframes[0].iloc[0, 0] = 10",
            "%%task after\nafter = int(frame.a.sum())",
        ]
    )
    shell.run_cell(0)
    spy = Mock(wraps=compute_snapshot)
    monkeypatch.setattr(snapshot_cache, "compute_snapshot", spy)
    shell.run_cell(1), shell.run_cell(2)
    assert not any(call.args[0] is shell.ipython.user_ns["frame"] for call in spy.call_args_list)
    shell.run_cell(3), shell.run_cell(4)
    shell.restart()
    shell.run_all()
    assert set(shell.get_states().values()) == {"cached"}
    assert shell.evaluate_literal("before, after, frame.a.tolist()") == (3, 12, [10, 2])
