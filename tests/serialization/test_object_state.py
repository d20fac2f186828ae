"""Reading the shallow state of an object, and writing that state back."""

from nbdag.serialization.object_state import get_object_state, set_object_states


class SortedCounts(dict):
    def __iter__(self):
        return iter(sorted(self.keys()))


def test_dict_subclass_with_own_iteration_order_keeps_its_entries():
    counts = SortedCounts(b=1, a=2)
    state = get_object_state(counts)
    counts["c"] = 3
    set_object_states([(counts, state)])
    assert list(counts.items()) == [("b", 1), ("a", 2)]
