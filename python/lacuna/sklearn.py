"""Estimators for scikit-learn's pipelines, cross-validation and searches.

They take DataFrames as they are, with strings and missing values, and also NumPy and SciPy matrices.
"""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from ._errors import Error
from ._model import Model, train, warn_of
from ._options import Data, Names
from ._tables import is_sparse, table_of

__all__ = ["LacunaClassifier", "LacunaRegressor"]


def _labels(y: Any) -> Any:
    if np.ma.is_masked(y):
        raise ValueError("y has masked values; leave those rows out")
    return column_or_1d(y, warn=True)


class _Estimator(BaseEstimator):
    model_: Model

    def __init__(
        self,
        model: str = "linear",
        *,
        dim: int | None = None,
        optimizer: str | None = None,
        learning_rate: float | None = None,
        l2: float | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        numeric: Names | None = None,
        categorical: Names | None = None,
        multi: Names | None = None,
        cross: bool = False,
        min_count: int | None = None,
        hash_rows: int | None = None,
        seed: int | None = None,
        threads: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.model = model
        self.dim = dim
        self.optimizer = optimizer
        self.learning_rate = learning_rate
        self.l2 = l2
        self.epochs = epochs
        self.batch_size = batch_size
        self.numeric = numeric
        self.categorical = categorical
        self.multi = multi
        self.cross = cross
        self.min_count = min_count
        self.hash_rows = hash_rows
        self.seed = seed
        self.threads = threads
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.input_tags.categorical = tags.input_tags.string = True
        return tags

    def _rows(self, X: Data, is_fitting: bool) -> pa.Table:
        """The columns have the names that they had in `fit`, as scikit-learn matches them by position."""
        if not hasattr(X, "__arrow_c_stream__") and not (isinstance(X, np.ma.MaskedArray) and X.ndim == 2):
            X = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False, estimator=self)
        validate_data(self, X, reset=is_fitting, skip_check_array=True)
        table = table_of(X, "X", with_index=False)
        if is_fitting:
            self._was_sparse, self._names = is_sparse(X), table.column_names
        if is_sparse(X) != self._was_sparse:
            raise ValueError(f"X was {'' if self._was_sparse else 'not '}a sparse matrix in fit, and must be so here")
        return table.rename_columns(self._names)

    def _fit(self, X: Data, labels: NDArray[Any], sample_weight: Any, **options: Any) -> Self:
        table = self._rows(X, is_fitting=True)
        if len(labels) != len(table):
            raise ValueError(f"X has {len(table)} rows, but y has {len(labels)}")
        # No column of X has this name.
        label = "y" + "_" * max(map(len, self._names)) * ("y" in self._names)
        table = table.append_column(label, pa.array(labels))
        if sample_weight is not None:
            options["weight"] = column_or_1d(sample_weight, dtype=float)
            if not options["weight"].any():
                raise ValueError("every sample_weight is zero")
        try:
            self.model_ = train(table, label, **self.get_params(), **options)
        except Error as error:
            # scikit-learn expects this type for data that cannot be fitted.
            raise ValueError(str(error)) from error
        return self

    def _predict(self, X: Data) -> NDArray[np.float64]:
        check_is_fitted(self)
        (predictions,), _, unknown = self.model_._predict(self._rows(X, is_fitting=False), [0], self.threads or 0)
        # Every fold has some values that its training did not see.
        warn_of([column.text for column in unknown.values() if column.is_nearly_all])
        return predictions


class LacunaClassifier(ClassifierMixin, _Estimator):
    """A model of two or more classes. The parameters are those of `lacuna.train`, and `model_` is its result."""

    def fit(self, X: Data, y: Any, sample_weight: Any = None) -> Self:
        y = _labels(y)
        check_classification_targets(y)
        self.classes_, numbers = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y has {len(self.classes_)} class, and a classifier needs at least 2")
        return self._fit(X, numbers, sample_weight, task="binary" if len(self.classes_) == 2 else "multiclass")

    def predict_proba(self, X: Data) -> NDArray[np.float64]:
        probabilities = self._predict(X)
        if probabilities.ndim == 1:
            return np.column_stack([1 - probabilities, probabilities])
        return probabilities[:, np.argsort([int(number) for number in self.model_.classes])]

    def predict(self, X: Data) -> NDArray[Any]:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])


class LacunaRegressor(RegressorMixin, _Estimator):
    """A model of a number. The parameters are those of `lacuna.train`, and `model_` is its result."""

    def fit(self, X: Data, y: Any, sample_weight: Any = None) -> Self:
        y = check_array(_labels(y), ensure_2d=False, dtype=float, input_name="y")
        return self._fit(X, y, sample_weight, task="regression")

    def predict(self, X: Data) -> NDArray[np.float64]:
        return self._predict(X)
