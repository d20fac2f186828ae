"""Estimators are stored without verification, unless a subclass changes how they are pickled."""

import pickle

import numpy as np
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import Ridge

from nbdag.serialization.fingerprints import compute_snapshot
from nbdag.serialization.structural_comparison import StructureComparator
from tests.support.restore_assertions import assert_restored_exactly

FEATURES = np.random.default_rng(0).random((30, 2))


class ForgetfulRidge(Ridge):
    def __getstate__(self):
        return {}


def test_unverified_forest_survives_round_trip():
    forest = RandomForestRegressor(3, random_state=0).fit(FEATURES, FEATURES[:, 0])
    assert not compute_snapshot(forest, None).unverified_objects
    copy = pickle.loads(pickle.dumps(forest))
    comparator = StructureComparator(10_000, lambda value: compute_snapshot(value, None).digest)
    assert comparator.is_equivalent(forest, copy)
    assert np.array_equal(copy.predict(FEATURES), forest.predict(FEATURES))


def test_estimator_with_own_pickling_methods_is_verified():
    for estimator in (IsotonicRegression(), ForgetfulRidge()):
        assert estimator in compute_snapshot(estimator, None).unverified_objects


@pytest.mark.parametrize(
    "estimator",
    [
        "GridSearchCV(SVC(), {'kernel': ['rbf', 'linear']}, cv=2)",
        "GridSearchCV(make_pipeline(MinMaxScaler(), SVC()), {'svc__C': [1, 2]}, cv=2)",
        "[np.int64(1), KNeighborsClassifier()]",
    ],
)
def test_fit_of_estimator_from_earlier_cell_is_restored(shell, estimator):
    notebook = f"""
        import numpy as np
        from sklearn.model_selection import GridSearchCV
        from sklearn.neighbors import KNeighborsClassifier
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import MinMaxScaler
        from sklearn.svm import SVC
        X, y = np.arange(40.0).reshape(20, 2), np.arange(20) // 10
        models = {estimator}
        %%task fit
        model = models[1] if isinstance(models, list) else models
        _ = model.fit(X, y)
        """
    assert_restored_exactly(shell, notebook, "model.predict(X).tolist()")
