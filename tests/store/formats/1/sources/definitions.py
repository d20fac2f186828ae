# %%
import dataclasses
import enum
import functools
import math

# %%
# task: functions
OFFSET = 100


def add_offset(value, step=1, *, scale=2):
    return (value + step) * scale + OFFSET


def make_multiplier(factor):
    def multiply(value):
        return value * factor

    return multiply


def negate_result(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return -function(*arguments)

    return wrapper


@negate_result
def compute_hypotenuse(a, b):
    return math.hypot(a, b)


@functools.lru_cache(maxsize=32)
def compute_fibonacci(index):
    return index if index < 2 else compute_fibonacci(index - 1) + compute_fibonacci(index - 2)


def generate_squares(count):
    yield from [index * index for index in range(count)]


triple = make_multiplier(3)
increment, decrement = (lambda value: value + 1), (lambda value: value - 1)
adders = [lambda value, amount=amount: value + amount for amount in (10, 20)]

# %%
# task: classes
@dataclasses.dataclass(frozen=True, order=True)
class Point:
    x: int
    y: int = 0
    labels: list = dataclasses.field(default_factory=list)

    @property
    def norm(self):
        return math.hypot(self.x, self.y)


class Color(enum.Enum):
    RED = 1
    BLUE = 2

    def get_label(self):
        return self.name.lower()


class Shape:
    def __init__(self, name):
        self.name = name

    def describe(self):
        return f"shape {self.name}"

    @staticmethod
    def get_unit():
        return "cm"


class Square(Shape):
    def __init__(self, side):
        super().__init__("square")
        self.side = side

    def describe(self):
        return f"{super().describe()} of side {self.side}"

    @classmethod
    def create_unit(cls):
        return cls(1)


point, color, square = Point(3, 4), Color.BLUE, Square(5)

# %%
# task: instances
corner = Point(6, 8)
describe_square = Square(2).describe
