"""The edges that preserve the notebook's order when each step runs in a separate process.

A step waits for the steps whose variables it reads, and for those that may affect it through an aliased
object, a file, a database or a library's state. Each step that changes a resource waits for the previous step
that changed it, so a reader needs an edge only from the last such step. The run time of this analysis and the
number of edges are therefore linear in the number of steps.
"""

from collections import defaultdict

from nbdag.export.cells.block import AIRFLOW_SETUP_TAG
from nbdag.export.plan.airflow_setup_cells import check_settings_transferable, is_setup_block
from nbdag.export.plan.alias_analysis import AliasAnalysis
from nbdag.export.plan.file_access import ANY_FILE
from nbdag.export.plan.plan import ExportPlan
from nbdag.export.plan.side_effects import SideEffects, infer_side_effects

# A step whose file accesses would make it wait for more steps than this becomes a barrier: it waits for all
# earlier steps that access files, and a later step that accesses files needs only one edge, from the barrier.
MAX_FILE_PARENTS = 16


def compute_parents(plan: ExportPlan) -> dict[str, list[str]]:
    """Return the parents of each step, except of setup steps: plain cells that every process runs itself."""
    aliases = AliasAnalysis(plan)
    file_order = _FileOrder()
    # An alias set is a group of variables that may refer to one object, and its root is the member that
    # represents it. `last_mutators` maps each root to the last step that mutated the object, and
    # `last_aliasers` maps it to the last step that created an alias of the object, as `b = a` does.
    last_mutators: dict[str, str] = {}
    last_aliasers: dict[str, str] = {}
    last_setter: set[str] = set()  # This holds the last step that changed the state of its process, if any.
    parents_by_step: dict[str, set[str]] = {}
    for index, (step, effects) in enumerate(zip(plan.steps, infer_side_effects(plan), strict=True)):
        required_parents = {name for name in step.skip_condition.parents if name in parents_by_step}
        read_roots, aliased_roots = aliases.reads_by_step[step.name], aliases.aliased_by_step[step.name]
        ordering_parents = {last_mutators[root] for root in read_roots if root in last_mutators}
        # After a step runs `b = a`, only the steps downstream of it load `a` and `b` as one object. If this
        # step or a later one mutates that object, this step must therefore wait for the step that created the
        # alias.
        ordering_parents.update(
            last_aliasers[root]
            for root in read_roots | aliased_roots
            if root in last_aliasers and aliases.last_mutation_indexes.get(root, -1) >= index
        )
        if not required_parents and not ordering_parents and is_setup_block(step.block, plan):
            continue
        if step.block.is_airflow_setup:
            raise step.block.build_export_error(
                f"a cell with the tag `{AIRFLOW_SETUP_TAG}` must be plain, and cannot depend on a task."
            )
        ordering_parents |= last_setter | file_order.add_step(step.name, effects)
        # A step is dropped from `ordering_parents` if another parent of this step already waits for it.
        for parent in required_parents | ordering_parents:
            ordering_parents -= ordering_parents & parents_by_step[parent]
        parents_by_step[step.name] = required_parents | ordering_parents
        last_mutators |= dict.fromkeys(aliases.mutations_by_step[step.name], step.name)
        last_aliasers |= dict.fromkeys(aliased_roots, step.name)
        if effects.sets_process_state:
            last_setter = {step.name}
    check_settings_transferable(plan, parents_by_step)
    return {name: plan.graph.sort_keys(parents) for name, parents in parents_by_step.items()}


class _FileOrder:
    """Orders any two steps that access the same file, unless both only read the file.

    A barrier is a step that is treated as writing every file.
    """

    def __init__(self) -> None:
        self.barrier: set[str] = set()  # This holds the last barrier, if there is one.
        self.steps_since_barrier: set[str] = set()
        self.last_writers: dict[str, str] = {}
        self.readers_since_write: dict[str, set[str]] = defaultdict(set)

    def add_step(self, name: str, effects: SideEffects) -> set[str]:
        """Record the accesses of the step `name`, and return the earlier steps that it must wait for."""
        reads, writes = effects.files_read, effects.files_written
        if not reads and not writes:
            return set()
        accessed_files = self.last_writers if ANY_FILE in reads else reads | writes
        parents = {self.last_writers[file] for file in accessed_files if file in self.last_writers}
        for file in (*writes, ANY_FILE) if writes else ():
            parents |= self.readers_since_write[file]
        if ANY_FILE in writes or len(parents) > MAX_FILE_PARENTS:
            parents = self.steps_since_barrier or self.barrier
            self.barrier, self.steps_since_barrier = {name}, set()
            self.last_writers, self.readers_since_write = {}, defaultdict(set)
            return parents
        self.steps_since_barrier.add(name)
        for file in writes:
            self.last_writers[file] = name
            self.readers_since_write[file] = set()
        for file in reads:
            self.readers_since_write[file].add(name)
        return parents or self.barrier
