# %% tags=["parameters"]
count = 3

# %%
import asyncio
import os
from pathlib import Path

import matplotlib.pyplot as plt
from IPython.display import HTML, Latex, Markdown, clear_output, display

# %%
# task: load retries=1 timeout=5m
numbers = list(range(1, count + 1))
rate = 2


def apply_rate(value):
    return value * rate


# %%
# task: mutate
numbers.append(10)
rate = 5
print("rate", apply_rate(1))

# %%
# task: squares map=number:numbers
number * number

# %%
# task: choose branch
"large" if sum(squares) > 100 else "small"

# %%
# task: large deps=choose
size = "large"

# %%
# task: small deps=choose
size = "small"

# %%
# task: join deps=large,small
print("join", size, squares, logical_date.tzinfo is not None)

# %%
# task: optional when="count > 100"
print("optional")

# %%
# task: shout bash
echo "bash $size"

# %%
# task: scripted script=step.py

# %%
# task: write_note
%%writefile note.txt
written

# %%
# task: shell
%env PIPELINE_MODE=fast
!echo shell {count}
lines = !cat note.txt
print("lines", list(lines), os.environ["PIPELINE_MODE"], shout, doubled)

# %%
%%bash
echo program

# %%
# task: timing
%time total = sum(numbers)
%timeit -n 1 -r 1 sum(numbers)
print("total", total)

# %%
%%time
maximum = max(numbers)

# %%
%%capture output
print("hidden")

# %%
# task: show
clear_output()
display(HTML("<b>html</b>"), Markdown("*markdown*"), Latex("$x$"))
plt.plot(numbers)
plt.show()
print("captured", output.stdout.strip(), maximum, await asyncio.sleep(0, "awaited"))

# %%
# task: finish deps=optional,show trigger=all_done
%cd -q .
print("finished", Path("note.txt").read_text().strip())
