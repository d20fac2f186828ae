"""Find the names that a body bound or deleted, by comparing the namespace before and after it runs."""

import re
from collections.abc import Iterable
from itertools import compress, islice
from operator import is_not

from nbdag.core.def_use import DefUse
from nbdag.serialization.snapshot import Namespace

# Matches IPython's history variables and the dunder names that Python adds to a namespace.
INTERNAL_NAME_PATTERN = re.compile(r"_+|_i*\d*|_[iod]h|__\w+__|_exit_code")


class UnboundValue:
    """The sentinel value of a name that is not bound."""


class NamespaceDiff:
    """Copies the bindings of `namespace` when it is created, for `compute_changes` to compare."""

    def __init__(self, namespace: Namespace, def_use: DefUse, compares_all_names: bool) -> None:
        """Compare every name if `compares_all_names` is true, and otherwise only `def_use.writes`."""
        self.namespace = namespace
        self.def_use = def_use
        self.compares_all_names = compares_all_names
        if compares_all_names:
            self.initial_values = namespace.copy()
        else:
            self.initial_values = {name: namespace.get(name, UnboundValue) for name in def_use.writes}
        self.hidden_values: Namespace = {}

    def hide_names(self, names: Iterable[str]) -> None:
        """Unbind `names` until `compute_changes` is called.

        A hidden name that is bound again must have been assigned by the body, even if it has the same object
        as before.
        """
        for name in names:
            if name in self.namespace:
                self.hidden_values[name] = self.namespace.pop(name)

    def release_references(self, names: Iterable[str]) -> None:
        """Drop the references to the initial values of `names`, so that `del` frees their memory."""
        self.initial_values.update((name, object()) for name in names if name in self.namespace)

    def compute_changes(self, completed: bool) -> tuple[list[str], list[str]]:
        """Restore the hidden names, and return the bound names and the deleted names.

        `completed` is true if the body raised no error. The names that its source always assigns, and those
        that it deletes, are then included even if the comparison shows no change.
        """
        namespace, initial_values, def_use = self.namespace, self.initial_values, self.def_use
        bound_names = [name for name in self.hidden_values if name in namespace]
        if completed:
            bound_names += [name for name in def_use.definite_writes if name in namespace]
        for name, value in self.hidden_values.items():
            if name not in def_use.deletes or not completed:
                namespace.setdefault(name, value)
        candidate_names = self._list_candidate_names() if self.compares_all_names else initial_values
        changed_names = [
            name
            for name in candidate_names
            if namespace.get(name, UnboundValue) is not initial_values.get(name, UnboundValue)
            and (name in def_use.writes or not INTERNAL_NAME_PATTERN.fullmatch(name))
        ]
        bound_names += [name for name in changed_names if name in namespace]
        if completed:
            changed_names += def_use.deletes
        deleted_names = [name for name in changed_names if name not in namespace]
        return list(dict.fromkeys(bound_names)), list(dict.fromkeys(deleted_names))

    def _list_candidate_names(self) -> list[str]:
        current, initial = self.namespace.copy(), self.initial_values
        # A dict keeps insertion order, so deleting any name changes the index of the last name of `initial`.
        # If that name has another index in `current`, every name must be compared.
        if initial and next(islice(current, len(initial) - 1, None), None) != next(reversed(initial)):
            return [name for name in initial | current if isinstance(name, str)]
        # No name was deleted, so `current` starts with the names of `initial` in the same order, and the
        # values can be compared pairwise without a loop in Python.
        is_rebound = map(is_not, current.values(), initial.values(), strict=False)
        return [*compress(current, is_rebound), *islice(current, len(initial), None)]
