"""The names that a cell reads, writes and mutates, as `nbdag.analysis.def_use` infers them from source."""

from collections.abc import Mapping, Sequence

from msgspec import Struct


class FunctionSummary(Struct, frozen=True):
    """The effects of calling a function, inferred from its syntax."""

    positional_parameters: tuple[str, ...]
    mutated_parameters: frozenset[str]
    mutated_globals: frozenset[str]
    returns_value: bool


class CallArguments(Struct, frozen=True):
    """The variables passed in a call of the form `function_name(...)`."""

    function_name: str
    argument_names: Mapping[int | str, str]  # The keys are positions or keywords.
    # If the call is the cell's last statement, as in `update(rows)`, these are the arguments that are in
    # `DefUse.mutated_names` only because the call is presumed to mutate them. `infer_mutated_names` drops
    # them if the function returns a value, because the cell then probably calls it to display that value.
    presumed_mutated_names: frozenset[str] = frozenset()

    def find_mutated_arguments(self, summary: FunctionSummary) -> set[str]:
        """Return the variables passed to parameters that the function with this `summary` mutates."""
        parameters: dict[int | str, str] = dict(enumerate(summary.positional_parameters))
        return {
            name
            for position_or_keyword, name in self.argument_names.items()
            if parameters.get(position_or_keyword, position_or_keyword) in summary.mutated_parameters
        }


class DefUse(Struct, frozen=True):
    """The definitions and uses of global names in one cell.

    `reads` and `definite_writes` map each name to a step number that increases in evaluation order, so
    comparing two steps tells whether one name is bound before another is read.
    """

    reads: Mapping[str, int] = {}  # These names may be read before the cell binds them.
    writes: tuple[str, ...] = ()  # These names may be bound or deleted.
    definite_writes: Mapping[str, int] = {}  # These names are bound on every path.
    deletes: frozenset[str] = frozenset()
    mutated_names: frozenset[str] = frozenset()  # The values of these names appear to be mutated.
    # The cell assigns an attribute or an item of these names, as in `plt.rcParams["x"] = 1`, or calls one of
    # their functions that sets library state. Unlike `mutated_names`, these count as mutated even if they are
    # modules.
    configured_names: frozenset[str] = frozenset()
    # Each function or class that the cell defines maps to the globals that it uses when it is called.
    call_time_globals: Mapping[str, frozenset[str]] = {}
    imports: Mapping[str, str] = {}  # Each imported name maps to its dotted path, as "np" maps to "numpy".
    has_star_import: bool = False  # The cell may bind names that its source does not show.
    is_arithmetic: bool = False  # The cell has no call, attribute access, loop, import or definition.
    # The keys are the names of the functions that the cell defines.
    function_summaries: Mapping[str, FunctionSummary] = {}
    call_arguments: Sequence[CallArguments] = ()
    # If the analysis failed, this is the cause, and the cell is assumed to read and write any name.
    analysis_error: str = ""
