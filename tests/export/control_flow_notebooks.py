"""Generates notebooks with random branches, conditions, failures and trigger rules, and runs them."""

from nbdag.core.options import TriggerRule
from nbdag.core.requests import RunRequest
from nbdag.kernel.session import get_current_session
from tests.support.shell import InProcessShell

VARIABLES = ("a", "b", "c")


def generate_control_flow_notebook(rng):
    """Return cells that each print their name and their inputs.

    Only a notebook with a trigger rule has failures, because `plain` otherwise stops at the first.
    """
    has_triggers = rng.random() < 0.75
    names = [f"t{index}" for index in range(rng.randint(4, 7))]
    dependencies = {
        name: rng.sample(names[:index], min(index, rng.randint(0, 2))) for index, name in enumerate(names)
    }
    cells = ["%%task start\na, items = 0, [0, 1]"]
    bound_names = ["a"]
    for name in names:
        header = f"%%task {name}" + (f" deps={','.join(dependencies[name])}" if dependencies[name] else "")
        if has_triggers and (name == names[-1] or rng.random() < 0.35):
            header += f" trigger={rng.choice(list(TriggerRule))}"
        if rng.random() < 0.15:
            header += f' when="{rng.choice(bound_names)} % 2"'
        reads = rng.sample(bound_names, rng.randint(0, 1))
        lines = [f"print({', '.join([repr(name), *reads])})"]
        if rng.random() < 0.4:
            bound_names.append(rng.choice(VARIABLES))
            lines.append(f"{bound_names[-1]} = {len(cells) * 2 + rng.randrange(2)}")
        if has_triggers and rng.random() < 0.2:
            lines.insert(rng.randint(1, len(lines)), "assert not 'failure'")
        targets = [other for other in names if name in dependencies[other]]
        if targets and rng.random() < 0.35:
            header += " branch"
            lines.append(repr(rng.sample(targets, rng.randint(0, len(targets)))))
        elif name != names[-1] and not targets and not dependencies[name] and rng.random() < 0.6:
            header = "# a plain cell"
            lines = [line for line in lines if not line.startswith("assert")]
        elif len(lines) == 1 and rng.random() < 0.2:
            header += " map=item:items"
            lines = [f"assert item != {rng.randrange(1, 4) if has_triggers else 2}"]
        cells.append("\n".join([header, *lines]))
    return cells


def run_with_engine(cells):
    """Run `cells` as `nbdag run` does, and return the sorted lines of stdout and the tasks' states."""
    with InProcessShell() as shell:
        shell.write_cells(cells)
        session = get_current_session()
        report = session.engine.run(RunRequest(includes_plain_cells=True, force=True))
        outputs = [
            output for key in session.get_listed_keys() for output in session.engine.get_cell_outputs(key)
        ]
    stdout = "".join(output["text"] for output in outputs if output.get("name") == "stdout")
    return sorted(stdout.splitlines()), {name: status.state.value for name, status in report.statuses.items()}
