"""A restored CatBoost model keeps the results of training that its own pickle loses."""

import pytest

pytest.importorskip("catboost")

NOTEBOOK = """
    import catboost, numpy as np
    X = np.random.default_rng(0).random((50, 3))
    y = X.sum(axis=1)
    %%task create
    model = catboost.CatBoostRegressor(5, thread_count=1, verbose=False, allow_writing_files=False)
    %%task train
    model.fit(X, y, eval_set=(X[:9], y[:9]))
    model.note = "first"
    """
RESULTS = "model.predict(X), model.n_features_in_, model.evals_result_, model.get_test_eval(), model.note"


def test_fit_is_restored_with_its_training_results(shell):
    shell.run_all(NOTEBOOK)
    expected = shell.evaluate_repr(RESULTS)
    shell.restart()
    shell.run_all()
    assert shell.get_states() == {"create": "cached", "train": "cached"}
    assert shell.evaluate_repr(RESULTS) == expected


def test_restored_model_reports_the_results_of_its_next_fit(shell):
    refit = "model.fit(X[:, :2], y, eval_set=(X[:4, :2], y[:4])).evals_result_, model.get_test_eval()"
    shell.run_all(NOTEBOOK)
    expected = shell.evaluate_repr(refit)
    shell.restart()
    shell.run_all()
    assert shell.get_states()["train"] == "cached"
    assert shell.evaluate_repr(refit) == expected
