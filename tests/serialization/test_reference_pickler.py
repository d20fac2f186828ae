"""A notebook's functions and classes are fingerprinted by content, and restored into the live namespace."""

import textwrap

import pytest

from tests.support.sample_values import compute_fingerprint, round_trip_values

DEFINITIONS = """
    import abc, collections, dataclasses, enum, functools, typing
    rate = 2

    def scaled(x, *, by=1):
        return x * rate * by

    @functools.cache
    def fib(n):
        return n if n < 2 else fib(n - 1) + fib(n - 2)

    def counter():
        count = 0
        def add(times):
            nonlocal count
            count += 1
            return add(times - 1) if times > 1 else None
        return add, lambda: count

    class Shape(abc.ABC):
        __slots__ = ("side",)
        @abc.abstractmethod
        def area(self): ...

    class Square(Shape):
        def __init__(self, side):
            super().__init__()
            self.side = side
        def area(self):
            return self.side ** 2
        @functools.cached_property
        def double(self):
            return 2 * self.area()
        @classmethod
        def unit(cls):
            return cls(1)

    @dataclasses.dataclass(frozen=True, order=True)
    class Point:
        x: int
        tags: tuple = dataclasses.field(default_factory=tuple)

    class Colour(enum.Enum):
        RED = 1

    class Pair(typing.NamedTuple):
        a: int
        b: int = 2

    add, count = counter()
    instances = [Square(3), Point(1), Colour.RED, Pair(1), functools.partial(scaled, by=3), Square(2).area]
    table = collections.defaultdict(lambda: rate)
"""


def create_namespace(source):
    user_namespace = {"__name__": "__main__"}
    exec(textwrap.dedent(source), user_namespace)
    return user_namespace


@pytest.fixture
def restored_definitions():
    user_namespace = create_namespace(DEFINITIONS)
    values = {name: value for name, value in user_namespace.items() if not name.startswith("__")}
    original_fingerprints = {
        name: compute_fingerprint(value, user_namespace) for name, value in values.items()
    }
    user_namespace.update(round_trip_values(values, user_namespace=user_namespace))
    assert user_namespace["scaled"] is not values["scaled"]
    return original_fingerprints, user_namespace


def test_restored_definitions_use_live_namespace(restored_definitions):
    _, user_namespace = restored_definitions
    exec("rate = 10; add(3)", user_namespace)
    exec("square, point, colour, pair, partial, method = instances", user_namespace)
    assert eval("scaled(1), fib(20), count(), table[0], partial(1)", user_namespace) == (10, 6765, 3, 10, 30)
    assert eval("square.double, method(), Square.unit().side, isinstance(square, Shape)", user_namespace) == (
        18,
        4,
        1,
        True,
    )
    assert eval("point < Point(2) and colour is Colour.RED and pair == Pair(1, 2)", user_namespace)


def test_restored_definitions_keep_fingerprints(restored_definitions):
    original_fingerprints, user_namespace = restored_definitions
    assert {
        name: compute_fingerprint(user_namespace[name], user_namespace) for name in original_fingerprints
    } == original_fingerprints
    assert None not in original_fingerprints.values()


@pytest.mark.parametrize(
    ("name", "old", "new", "differs"),
    [
        ("scaled", "return x * rate * by", "return (x*rate*by)  # a comment", False),
        ("instances", "rate = 2", "\n\n    rate = 3", False),  # a global is a separate input
        ("scaled", "by=1", "by=2", True),
        ("fib", "n < 2", "n < 3", True),
        ("add", "count = 0", "count = 1", True),
        ("instances", "** 2", "** 3", True),
        ("Point", "order=True", "order=False", True),
        ("Colour", "RED = 1", "RED = 2", True),
        ("Pair", "b: int = 2", "b: int = 3", True),
    ],
)
def test_fingerprint_depends_on_code_but_not_formatting(name, old, new, differs):
    original, edited = create_namespace(DEFINITIONS), create_namespace(DEFINITIONS.replace(old, new))
    assert (
        compute_fingerprint(original[name], original) != compute_fingerprint(edited[name], edited)
    ) == differs


def test_function_outside_user_namespace_includes_used_globals():
    original, edited = (
        create_namespace(DEFINITIONS),
        create_namespace(DEFINITIONS.replace("rate = 2", "rate = 3")),
    )
    assert compute_fingerprint(original["scaled"]) != compute_fingerprint(edited["scaled"])
    add, count = round_trip_values({"pair": (original["add"], original["count"])})["pair"]
    add(2)
    assert (count(), original["count"]()) == (2, 0)
