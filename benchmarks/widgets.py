"""Benchmark the graph widget in JupyterLab. Run `python -m benchmarks.widgets` in the project root."""

import json
import random
import statistics
import tempfile
import time
from pathlib import Path

from tests.support.jupyterlab import NOTEBOOK_PANEL_JS, JupyterLabServer, NotebookPage, start_jupyterlab
from tests.support.kernel import KernelDriver

# The kernel and the browser share the system clock. Each records the time of every state change.
KERNEL_RECORDER_CODE = """
import json, time
from nbdag.core.events import StatusChanged
changes = []
def record_change(event):
    if isinstance(event, StatusChanged):
        changes.append((event.key, event.status.state, time.time() * 1000))
get_ipython().nbdag_session.engine.subscribe(record_change);
"""
AWAIT_PAINT_JS = "await new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
BROWSER_RECORDER_JS = f"""() => {{
  window.changes = [];
  new MutationObserver(async (records) => {{
    const changed = records.filter((record) => record.oldValue !== record.target.dataset.state);
    const nodes = changed.map((record) => ({{ ...record.target.dataset }}));
    {AWAIT_PAINT_JS};
    for (const {{ task, state }} of nodes) changes.push([task, state, Date.now()]);
  }}).observe(document.querySelector(".nbdag-viewport"), {{
    subtree: true, attributeFilter: ["data-state"], attributeOldValue: true
  }});
}}"""
TIME_TO_INTERACTIVE_JS = f"""async () => {{
  const start = performance.now();
  jupyterapp.commands.execute("notebook:run-cell");
  while (!document.querySelector(".nbdag-live [data-task]")) {AWAIT_PAINT_JS};
  const click = new MouseEvent("click", {{ bubbles: true }});
  document.querySelector(".nbdag-live [data-task]").dispatchEvent(click);
  {AWAIT_PAINT_JS};
  return performance.now() - start;
}}"""
STATUS_LINE_BENCHMARK_CODE = """
import time
from nbdag.kernel.status_display import publish_status_line
from nbdag.render.status_line import build_status_output
status = get_ipython().nbdag_session.engine.get_status("t0")
start = time.perf_counter()
for _ in range(1000):
    publish_status_line(get_ipython(), "t0", status)
size = len(__import__("json").dumps(build_status_output("t0", status)))
print(f"{time.perf_counter() - start:.2f} ms and {size} bytes")
"""


def build_task_cells(task_count: int) -> list[str]:
    """Return `task_count` task cells, each of which reads one or two of the 25 preceding tasks."""
    rng = random.Random(0)
    cells = ["%%task t0\nimport time\ntime.sleep(0.3)\nv0 = 1"]
    for index in range(1, task_count):
        parents = rng.choices(range(max(0, index - 25), index), k=rng.choice([1, 2]))
        cells.append(f"%%task t{index}\nv{index} = " + " + ".join(f"v{parent}" for parent in parents))
    return cells


def wait_for_editors(notebook: NotebookPage) -> None:
    """Wait for the cell editors, which JupyterLab creates in the background after opening a notebook."""
    notebook.page.wait_for_function(
        f"{NOTEBOOK_PANEL_JS}.content.widgets.at(-1).editor", polling=1000, timeout=0
    )
    notebook.page.wait_for_timeout(3000)


def summarize_delays(notebook: NotebookPage) -> str:
    """Summarise the delays between state changes in the kernel and their rendering in the browser."""
    notebook.page.wait_for_timeout(4000)
    rendered_changes = notebook.page.evaluate("changes.splice(0)")
    notebook.run_cell(2)
    changes = json.loads(notebook.locate_output(2).inner_text())
    delays = [
        min(
            paint_time - event_time
            for *change, event_time in changes
            if change == rendered_change and event_time <= paint_time + 1
        )
        for *rendered_change, paint_time in rendered_changes
    ]
    return f"median {statistics.median(delays):.0f} ms, longest {max(delays):.0f} ms, of {len(delays)}"


def benchmark_state_changes(lab: JupyterLabServer) -> None:
    cells = build_task_cells(200)
    with lab.open_notebook(
        "%load_ext nbdag\n%dag", KERNEL_RECORDER_CODE, "print(json.dumps(changes))", *cells
    ) as notebook:
        notebook.run_all()
        notebook.select_cell(0)
        wait_for_editors(notebook)
        notebook.page.evaluate(BROWSER_RECORDER_JS)
        notebook.locate_node("t0").dispatch_event("click")
        for _ in range(10):
            notebook.locate_button("Rerun only this").click()
            notebook.page.wait_for_timeout(1000)
        print("one task of 200 starts or ends:", summarize_delays(notebook))
        notebook.edit_cell(3, cells[0] + "0")
        print("all 200 go stale:", summarize_delays(notebook))
        notebook.locate_button("Run all").click()
        print("all 200 run, with no work in them:", summarize_delays(notebook))

        notebook.edit_cell(3, cells[0].replace("0.3", "3600"))
        notebook.locate_button("Run all").click()
        notebook.expect_states(t0="running")
        notebook.page.wait_for_timeout(3000)
        start = time.time()
        notebook.locate_button("Cancel").click()
        notebook.page.wait_for_function("changes.some((change) => change[1] === 'cancelled')")
        print(f"Cancel: {(time.time() - start) * 1000:.0f} ms")


def benchmark_large_graph(lab: JupyterLabServer) -> None:
    with lab.open_notebook("%load_ext nbdag", "%dag", *build_task_cells(1000)) as notebook:
        notebook.run_cell(0)
        notebook.select_cell(1)
        wait_for_editors(notebook)
        print(
            f"%dag of 1,000 tasks, interactive after {notebook.page.evaluate(TIME_TO_INTERACTIVE_JS):.0f} ms"
        )


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        with KernelDriver(Path(directory), env={"NBDAG_HOME": directory}) as kernel:
            kernel.execute(build_task_cells(1)[0])
            print(
                "a status line with no front end:", kernel.execute(STATUS_LINE_BENCHMARK_CODE).stdout.strip()
            )
        with start_jupyterlab(Path(directory)) as lab:
            benchmark_state_changes(lab)
            benchmark_large_graph(lab)


if __name__ == "__main__":
    main()
