"""Small notebooks that every target must run as the kernel does."""

# Each notebook must print the same as the notebook without its task headers.
DATAFLOW_CASES = {
    "rebinding": """
        %%task load
        x = [1, 2, 3]
        %%task double
        x = [2 * n for n in x]
        print(x)
        ---
        x = sum(x)
        %%task show
        print(x)
    """,
    "mutation": """
        import pandas as pd
        def add_total(frame):
            frame["total"] = frame.a + frame.b
            return len(frame)
        ---
        log = []
        %%task load
        df = pd.DataFrame({"a": [1, 2], "b": [3, None]})
        %%task fill
        df.fillna(0, inplace=True)
        log.append("filled")
        %%task total
        rows = add_total(df)
        %%task show
        print(df.to_dict("list"), log)
    """,
    "aliases_and_views": """
        import numpy as np
        %%task make
        a, grid = [1], np.zeros(4)
        %%task alias
        box, corner = {"a": a}, grid[:2]
        %%task change
        box["a"].append(2)
        corner += 1
        %%task show
        print(a, grid)
    """,
    "functions_and_classes": """
        from dataclasses import dataclass
        @dataclass
        class Point:
            x: int
        %%task define
        factor = len("ab")
        class Counter:
            def __init__(self):
                self.n = 0
            def next(self):
                self.n += factor
                return Point(self.n)
        counter = Counter()
        %%task first
        point = counter.next()
        %%task second
        factor = 10
        print(counter.next(), isinstance(counter, Counter), isinstance(point, Point))
    """,
    "seeds_and_settings": """
        import os, random
        import numpy as np
        random.seed(1)
        %%task settle
        np.random.seed(2)
        np.set_printoptions(precision=2)
        os.environ["EXPORT_CASE"] = "set"
        %%task first
        print(random.random(), np.random.rand(2))
        %%task second
        print(random.random(), np.random.rand(2), os.environ["EXPORT_CASE"])
    """,
    "generator_object": """
        import numpy as np
        %%task make
        rng = np.random.default_rng(0)
        %%task first
        print(rng.integers(1000))
        %%task second
        print(rng.integers(1000))
    """,
    "files_and_connections": """
        import sqlite3
        from pathlib import Path
        connection = sqlite3.connect("case.db")
        %%task write
        Path("case.txt").write_text("written")
        connection.execute("create table if not exists t as select 7 as n")
        connection.commit()
        %%task read
        print(Path("case.txt").read_text(), connection.execute("select n from t").fetchall())
    """,
    "name_collisions": """
        FOLDER, dag, main, pipeline, run, Pipeline = "f", "d", "m", "p", "r", "P"
        %%task split
        train, sum = [1, 2], 5
        %%task train
        print(len(train))
        %%task max
        print(max(train), sum)
        %%task not-a-name
        print(FOLDER, dag, main, pipeline, run, Pipeline, train)
    """,
    "unbound_and_deleted": """
        %%task maybe
        kept = gone = 1
        if kept > 1:
            never = 2
        %%task forget
        del gone
        for kept in []:
            pass
        %%task show
        try:
            print(never)
        except NameError:
            print("no never")
        try:
            print(gone)
        except NameError:
            print("no gone", kept)
    """,
    "late_binding": """
        import pandas as pd
        def scaled(n):
            return n * scale
        def bump():
            global calls
            calls += 1
        calls = 0
        %%task first
        scale = 2
        bump()
        print(scaled(1))
        %%task second
        scale = 3
        bump()
        %%task third
        print(scaled(1), calls, eval("scale + 1"), len(pd.DataFrame({"a": [1, 5]}).query("a > @scale")))
    """,
    "many_shared_globals": """
        def describe():
            return first_shared_variable + second_shared_variable + third_shared_variable
        %%task first
        first_shared_variable = second_shared_variable = third_shared_variable = other = 1
        %%task second
        first_shared_variable = 2
        %%task third
        print(describe(), other)
    """,
    "global_that_is_read_and_rebound": """
        def describe():
            return label
        %%task first
        label = "a"
        %%task second
        label += "b"
        print(describe())
        %%task third
        label = "c"
        print(label)
    """,
    "last_result_and_await": """
        import asyncio
        %%task first
        await asyncio.sleep(0, 20)
        %%task second
        print(_ + 1)
    """,
    "strings_and_semicolons": '''
        %%task first
        text = """one
          two"""; n = 2
        n;
        %%task second
        from math import *
        print(text, floor(pi) * n)
    ''',
}

# Each case is a notebook, its expected stdout, and the tasks expected to be skipped.
CONTROL_FLOW_CASES = {
    "branch": (
        """
        %%task start
        log, x = [], 1
        %%task pick branch
        note = "made by the branch"
        "left"
        %%task left deps=pick
        log.append("left")
        x = x + 1
        %%task right deps=pick
        log.append("right")
        x = x * 10
        only_right = True
        %%task after_right deps=right
        print("after right")
        %%task reads_right
        print(only_right)
        %%task reads_branch
        print(pick, note)
        %%task join deps=left,right
        print(log, x)
        """,
        "left made by the branch\n['left'] 2\n",
        {"right", "after_right", "reads_right"},
    ),
    "nested_branches": (
        """
        %%task outer branch
        None
        %%task inner branch deps=outer
        ["a", "b"]
        %%task a deps=inner
        print("a")
        %%task b deps=inner
        print("b")
        %%task join deps=a,b
        print("join")
        %%task last trigger=all_done deps=join
        print("last")
        """,
        "last\n",
        {"inner", "a", "b", "join"},
    ),
    "branch_to_join": (
        """
        %%task pick branch
        "join"
        %%task extra deps=pick
        result = "extra"
        %%task join deps=pick,extra
        print("join")
        %%task reads_extra deps=join,extra
        print(result)
        """,
        "join\n",
        {"extra", "reads_extra"},
    ),
    "when": (
        """
        LIMIT = 5
        %%task score
        value = 3
        %%task raise_it when="value > LIMIT"
        value = 100
        %%task lower_it when="value < LIMIT"
        value -= 1
        %%task follows deps=raise_it
        print("follows")
        %%task show
        print(value)
        """,
        "2\n",
        {"raise_it", "follows"},
    ),
    "forward_dependency": (
        """
        %%task second deps=first
        print("second", kept)
        %%task first outputs=kept
        kept = 1
        print("first")
        """,
        "first\nsecond 1\n",
        set(),
    ),
    "maps": (
        """
        sizes = (1, 2, 3)
        %%task prepare
        offset, named = 10, {"a": 1, 2: 5}
        %%task shifted map=n:sizes
        n + offset
        %%task squared map=n:named
        n * n
        %%task show
        print(shifted, squared)
        """,
        "[11, 12, 13] {'a': 1, 2: 25}\n",
        set(),
    ),
    "bash": (
        """
        %%task name
        who = "$(echo run) {{ ds }} 'q'"
        %%task shell bash
        echo first
        echo "$who"
        %%task show
        print(shell == who)
        """,
        "first\n$(echo run) {{ ds }} 'q'\nTrue\n",
        set(),
    ),
    "retries_roll_back_inputs": (
        """
        import os
        import numpy as np
        import pandas as pd
        from types import SimpleNamespace
        %%task make
        rows, grid, frame = [1], np.zeros(2), pd.DataFrame({"a": [1]})
        box, rng = SimpleNamespace(rows=rows), np.random.default_rng(0)
        %%task flaky retries=1
        rows.append(2)
        grid += 1
        frame["a"] += 1
        box.count = getattr(box, "count", 0) + 1
        draw = rng.integers(1000)
        is_retry = os.path.exists("failed")
        os.makedirs("failed", exist_ok=True)
        assert is_retry
        %%task show
        print(box, grid, frame.a.tolist(), draw == np.random.default_rng(0).integers(1000))
        """,
        "namespace(rows=[1, 2], count=1) [1. 1.] [2] True\n",
        set(),
    ),
    "retries": (
        """
        import os
        %%task flaky retries=2 timeout=1m
        os.mkdir(f"try{len([name for name in os.listdir() if name.startswith('try')])}")
        assert os.path.exists("try2")
        print("third time")
        """,
        "third time\n",
        set(),
    ),
}

FAILURE_CASE = """
    limits = [1]
    %%task broken
    half = 1 / 0
    %%task blocked
    print(half)
    %%task alert trigger=all_failed deps=broken
    print("alert", limits)
    %%task cheer trigger=all_skipped deps=broken
    print("cheer")
    %%task tidy trigger=all_done deps=blocked,cheer
    print("tidy")
"""
