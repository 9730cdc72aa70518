"""The estimators, in scikit-learn's own machinery."""

import pickle

import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from lacuna.sklearn import LacunaClassifier, LacunaRegressor

pytestmark = pytest.mark.filterwarnings("ignore::lacuna.DataWarning")


def test_a_search_finds_that_the_pairs_matter(clicks):
    X, y = clicks.drop(columns="clicked"), clicks.clicked.map({0: "no", 1: "yes"})
    search = GridSearchCV(LacunaClassifier(epochs=8), {"model": ["linear", "fm"]}, scoring="roc_auc", cv=3).fit(X, y)
    assert search.best_params_ == {"model": "fm"}
    assert search.best_score_ > 0.85
    assert set(pickle.loads(pickle.dumps(search)).predict(X)) == {"no", "yes"}


def test_cross_validation_in_a_pipeline_and_in_other_processes():
    pipeline = make_pipeline(StandardScaler(), LacunaClassifier(epochs=20))
    assert cross_val_score(pipeline, *load_iris(return_X_y=True), cv=2, n_jobs=2).mean() > 0.8


def test_a_regressor_takes_a_sparse_matrix_from_a_pipeline():
    texts, stars = ["good film", "bad film", "good book", "bad book"] * 50, [5, 1, 4, 0] * 50
    pipeline = make_pipeline(TfidfVectorizer(), LacunaRegressor(epochs=30)).fit(texts, stars)
    np.testing.assert_allclose(pipeline.predict(texts[:4]), stars[:4], atol=0.2)


def expected_failures(estimator):
    reason = "a weight is not a repeated row, since the steps draw batches of rows"
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}


@parametrize_with_checks(
    [LacunaClassifier(epochs=10), LacunaRegressor(epochs=10)], expected_failed_checks=expected_failures
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)
