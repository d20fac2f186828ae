"""Generates notebooks in which three lists are rebound, aliased, mutated and read through late binding."""

NAMES = ("a", "b", "c")
INITIAL_CELL = "a, b, c = [1], [2], [3]\ndef late():\n    return len(a)\nthunk = late"
STATEMENT_TEMPLATES = (
    "{x} = [{n}]",
    "{x} = {y}",
    "{x} = {y} + [{n}]",
    "{x}, {y} = {y}, {x}",
    "{x} += [{n}]",
    "{x}.append({n})",
    "{x}[0] = len({y})",
    "grow({x})",
    "size = grow({x})",
    "if len({y}) % 2:\n    {x} = [{n}]",
    "for {x} in [{y}][: len({y}) % 2]:\n    pass",
    "{x} = [len({y}) for _ in {x}]",
    "def late():\n    return len({x})",
    "def late():\n    {x}.append({n})",
    "thunk = lambda: sum({x})",
    "thunk = late",
    "print(late(), thunk())",
    "print({x}, {x} is {y})",
)


def generate_notebook(rng):
    cells = ["def grow(items):\n    items.append(0)\n    return len(items)", INITIAL_CELL]
    for number in range(rng.randint(2, 6)):
        lines = [f"%%task t{number}"] if rng.random() < 0.8 else []
        for statement in rng.choices(STATEMENT_TEMPLATES, k=rng.randint(1, 3)):
            lines.append(statement.format(x=rng.choice(NAMES), y=rng.choice(NAMES), n=rng.randrange(10)))
        cells.append("\n".join(lines))
    return [*cells, "%%task last\nprint(a, b, c, a is b, b is c, late(), thunk())"]
