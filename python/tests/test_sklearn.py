"""The estimators, in scikit-learn's own machinery."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from sklearn.datasets import load_iris
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectFromModel
from sklearn.metrics import log_loss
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


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, pl.DataFrame, scipy.sparse.csr_array])
def test_importances_are_shares_in_the_order_of_the_columns(form):
    X = np.random.default_rng(3).integers(2, size=(600, 12)).astype(float)
    X[:, 0] = 0
    estimator = LacunaRegressor(epochs=20).fit(form(X), X[:, 2] + 3 * X[:, 11])
    # With no error before, the RMSE rises in proportion to a column's coefficient.
    np.testing.assert_allclose(estimator.feature_importances_, [0, 0, 0.25, *[0] * 8, 0.75], atol=0.03)
    assert estimator.feature_importances_.sum() == pytest.approx(1) and estimator.feature_importances_.min() >= 0
    assert list(SelectFromModel(estimator, prefit=True).get_support(indices=True)) == [2, 11]


def test_a_pickle_has_the_importances_and_no_rows():
    X = pl.DataFrame({"name": [f"secret{row}" for row in range(200)], "y": ["p", "q"] * 100})
    estimator = LacunaClassifier(epochs=5, min_count=2).fit(X, [0, 1] * 100)
    pickled = pickle.dumps(estimator)
    assert b"secret150" not in pickled
    assert list(pickle.loads(pickled).feature_importances_) == [0, 1]
    hashed = LacunaClassifier(epochs=1, hash_rows=8).fit(scipy.sparse.eye(4, format="csr"), [0, 1, 0, 1])
    assert not hasattr(pickle.loads(pickle.dumps(hashed)), "feature_importances_")


@pytest.mark.parametrize(("class_weight", "share"), [(None, 0.1), ("balanced", 0.5), ({"rare": 3}, 0.25)])
def test_class_weights_move_the_probability(class_weight, share):
    X, y = pd.DataFrame({"x": ["same"] * 1000}), ["rare"] * 100 + ["usual"] * 900
    estimator = LacunaClassifier(epochs=3, class_weight=class_weight).fit(X, y)
    assert estimator.predict_proba(X.head(1))[0, 0] == pytest.approx(share, abs=0.03)


def test_each_partial_fit_is_one_pass_even_over_the_same_rows(clicks):
    X, y = clicks.drop(columns="clicked"), clicks.clicked
    estimator = LacunaClassifier("fm", batch_size=100)
    for passes in (1, 2, 3):
        assert estimator.partial_fit(X, y, classes=[0, 1]).model_.report.steps == 20 * passes
    whole = LacunaClassifier("fm", batch_size=100, epochs=3).fit(X, y)
    np.testing.assert_allclose(estimator.predict_proba(X), whole.predict_proba(X), atol=1e-6)
    assert estimator.partial_fit(X[:500], y[:500], sample_weight=np.arange(500)).model_.report.steps == 65


@pytest.mark.parametrize("classes", [["a", "b"], ["a", "b", "c"]])
def test_a_first_batch_may_lack_classes(classes):
    X = pd.DataFrame({"x": classes * 50})
    estimator = LacunaClassifier()
    with pytest.raises(ValueError, match="classes must be passed"):
        estimator.partial_fit(X, X.x)
    estimator.partial_fit(X[1:2], X.x[1:2], classes=classes)
    for _ in range(5):
        estimator.partial_fit(X, X.x)
    assert list(estimator.predict(X)) == list(X.x)
    with pytest.raises(ValueError, match="'z' is not among the classes"):
        estimator.partial_fit(X[:1], ["z"])


def test_a_validation_set_chooses_the_epoch(clicks):
    X, y, weights = clicks.drop(columns="clicked"), clicks.clicked.map({0: "no", 1: "yes"}), np.arange(500) % 3
    estimator = LacunaClassifier("fm").fit(X[500:], y[500:], X_val=X[:500], y_val=y[:500], sample_weight_val=weights)
    report = estimator.model_.report
    assert report.held_out is None or report.held_out.examples == 500
    expected = log_loss(y[:500], estimator.predict_proba(X[:500]), sample_weight=weights)
    assert report.validation.log_loss == pytest.approx(expected, 1e-4)
    assert estimator.partial_fit(X[500:], y[500:]).model_.report.epochs == report.epochs + 1
    with pytest.raises(ValueError, match="needs both X_val and y_val"):
        estimator.fit(X, y, X_val=X)


def expected_failures(estimator):
    reason = "a weight is not a repeated row, since the steps draw batches of rows"
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}


@parametrize_with_checks(
    [LacunaClassifier(epochs=10), LacunaRegressor(epochs=10)], expected_failed_checks=expected_failures
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)
