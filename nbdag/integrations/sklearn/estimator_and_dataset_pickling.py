"""Pickles scikit-learn's estimators, its `Bunch` data sets and its nearest-neighbor search trees.

A search tree is pickled without the counters that each query increments, so that a query is not a mutation.
"""

from typing import Any

from nbdag.integrations import REDUCERS
from nbdag.serialization.reconstructors import update_instance_dict
from nbdag.serialization.reduction import NEW_OBJECT, Reduction
from nbdag.serialization.round_trip_trust import EXACTLY_PICKLING_CLASSES, may_lose_state

# These are the positions of the counters in the state of a `KDTree` or a `BallTree`.
COUNTER_INDICES = range(7, 11)
NODES_INDEX = 2  # This is the position of the array of nodes in the same state.


def _reduce_search_tree(tree: Any) -> Reduction:
    constructor, arguments, state = tree.__reduce__()
    state = [0 if index in COUNTER_INDICES else item for index, item in enumerate(state)]
    # The integer fields of the nodes have the type `longlong`, which loads as `int64`. Rebuilding the dtype
    # from its description makes that conversion now, so that loading does not change the fingerprint.
    nodes = state[NODES_INDEX]
    state[NODES_INDEX] = nodes.view(nodes.dtype.descr)
    return constructor, arguments, tuple(state)


def _reduce_estimator(estimator: Any) -> Reduction | None:
    """Reduce `estimator` with its own copy of each tuple, or return None if no attribute is a tuple.

    An estimator and its `sklearn.clone` can hold the same tuple object, such as the default
    `ngram_range=(1, 1)`, but may hold two equal tuples after a restore. Those two cases pickle differently,
    so without the copies, loading would change the fingerprint of a `GridSearchCV` that holds both.
    """
    if tuple not in map(type, vars(estimator).values()):
        return None
    attributes = estimator.__getstate__().items()
    state = {name: (*value,) if type(value) is tuple else value for name, value in attributes}
    return NEW_OBJECT, (type(estimator),), state


def _reduce_bunch(bunch: Any) -> Reduction:
    """Reduce `bunch` with its attributes, which `Bunch.__setstate__` would ignore."""
    return NEW_OBJECT, (type(bunch),), vars(bunch), None, iter(dict.items(bunch)), update_instance_dict


# These classes skip the check that a stored value loads back unchanged. `BaseEstimator` pickles its whole
# `__dict__` and `Tree` pickles all of its nodes, and checking a random forest would take about as long as
# fitting it.
EXACTLY_PICKLING_CLASSES.register(("sklearn", "BaseEstimator"), True)
# private API: sklearn.tree._tree:Tree
EXACTLY_PICKLING_CLASSES.register(("sklearn", "Tree"), True)
REDUCERS.register("sklearn.BaseEstimator", _reduce_estimator, predicate=lambda cls: not may_lose_state(cls))
REDUCERS.register("sklearn.Bunch", _reduce_bunch, inherited=False)
# private API: sklearn.neighbors._kd_tree:{BinaryTree32,BinaryTree64}
REDUCERS.register("sklearn.BinaryTree32", _reduce_search_tree)
REDUCERS.register("sklearn.BinaryTree64", _reduce_search_tree)
