"""Estimators for scikit-learn's pipelines, cross-validation and searches.

They take DataFrames as they are, with strings and missing values, and also NumPy and SciPy matrices.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from ._data import Inputs
from ._errors import Error
from ._model import Model, train, warn_of
from ._options import Data, Loss, Names
from ._tables import is_sparse, table_of

__all__ = ["LacunaClassifier", "LacunaRegressor"]


def _labels(y: Any) -> Any:
    if np.ma.is_masked(y):
        raise ValueError("y has masked values; leave those rows out")
    return column_or_1d(y, warn=True)


def _weights(sample_weight: Any) -> NDArray[np.float64] | None:
    return None if sample_weight is None else np.asarray(column_or_1d(sample_weight, dtype=float))


@contextlib.contextmanager
def _value_errors() -> Iterator[None]:
    """scikit-learn expects this type for data that cannot be fitted."""
    try:
        yield
    except Error as error:
        raise ValueError(str(error)) from error


def _some_rows(table: pa.Table, width: float) -> pa.Table:
    """A copy of a random sample. The work on a row grows as the square of its width."""
    count = min(len(table), int(np.clip(2e8 / (1 + width) ** 2, 200, 10_000)))
    rows = np.sort(np.random.default_rng(0).choice(len(table), count, replace=False))

    def take(column: pa.ChunkedArray) -> Any:
        try:
            return column.take(rows)
        except pa.ArrowNotImplementedError:
            # PyArrow cannot take from the string views of Polars.
            return pa.array([column[row].as_py() for row in rows], column.type)

    return pa.table([take(column) for column in table.columns], table.column_names)


@dataclasses.dataclass(repr=False, eq=False)
class _Estimator(BaseEstimator):
    model: str | None = None
    _: dataclasses.KW_ONLY
    dim: int | None = None
    optimizer: str | None = None
    learning_rate: float | None = None
    l2: float | None = None
    epochs: int | None = None
    batch_size: int | None = None
    numeric: Names | None = None
    categorical: Names | None = None
    multi: Names | None = None
    text: Names | None = None
    cross: bool = False
    min_count: int | None = None
    hash_rows: int | None = None
    seed: int | None = None
    threads: int | None = None
    verbose: bool = False

    model_: Model = dataclasses.field(init=False)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle has the importances, and not the rows that they are measured on."""
        self._measure_importances()
        return dict(super().__getstate__())

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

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

    def _targets(self, y: Any, sample_weight: Any) -> tuple[NDArray[Any], NDArray[np.float64] | None]:
        """The labels and the weights that the model gets."""
        raise NotImplementedError

    def _labelled(self, X: Data, y: Any, sample_weight: Any, is_fitting: bool, suffix: str = "") -> pa.Table:
        """The labels follow X's columns, and any weights come last."""
        labels, weights = self._targets(y, sample_weight)
        table = self._rows(X, is_fitting)
        if weights is not None and not weights.any():
            raise ValueError(f"every sample_weight{suffix} is zero")
        for name, values in (("y", labels), ("sample_weight", weights)):
            if values is not None and len(values) != len(table):
                raise ValueError(f"X{suffix} has {len(table)} rows, but {name}{suffix} has {len(values)}")
            table = table if values is None else table.append_column(self._own_name(name), pa.array(values))
        return table

    def _own_name(self, name: str) -> str:
        """No column of X has this name."""
        return name + "_" * max(map(len, self._names)) * (name in self._names)

    def _keywords(self) -> dict[str, Any]:
        return {name: value for name, value in self.get_params().items() if name != "class_weight"}

    def _fit(self, X: Data, y: Any, sample_weight: Any, validation: tuple[Data, Any, Any], **options: Any) -> Self:
        X_val, y_val, sample_weight_val = validation
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("a validation set needs both X_val and y_val")
        if sample_weight is None and sample_weight_val is not None:
            sample_weight = np.ones(len(_labels(y)))
        table = self._labelled(X, y, sample_weight, is_fitting=True)
        held = None if X_val is None else self._labelled(X_val, y_val, sample_weight_val, False, "_val")
        weight = self._own_name("sample_weight") if table.num_columns > len(self._names) + 1 else None
        with _value_errors():
            self.model_ = train(
                table, self._own_name("y"), weight=weight, validation=held, **self._keywords() | options
            )
        return self._keep_sample(table if held is None else held)

    def _partial_fit(self, X: Data, y: Any, sample_weight: Any, **options: Any) -> Self:
        if not hasattr(self, "model_"):
            # Only a model that starts with weights can take any later.
            weights = np.ones(len(_labels(y))) if sample_weight is None else sample_weight
            return self._fit(X, y, weights, (None, None, None), epochs=1, **options)
        table = self._labelled(X, y, sample_weight, is_fitting=False)
        if table.num_columns > len(self._names) + 1 and not self.model_._targets.weight:
            raise ValueError("fit had no weights, so partial_fit can take none; give fit a sample_weight of ones")
        keywords = {name: getattr(self, name) for name in ("learning_rate", "l2", "batch_size", "threads", "verbose")}
        with _value_errors():
            self.model_ = self.model_._train_once_more(table, **keywords)
        return self._keep_sample(table)

    def _keep_sample(self, table: pa.Table) -> Self:
        items = sum(len(chunk.values) for chunk in table[0].chunks) if self._was_sparse else 0
        self._sample: pa.Table | None = _some_rows(table, table.num_columns + 2 * items / len(table))
        self._importances: NDArray[np.float64] | str = ""
        return self

    def _measure_importances(self) -> None:
        """Keeps the reason, if there are none."""
        if (sample := getattr(self, "_sample", None)) is None:
            return
        inputs = Inputs()
        paths = inputs.labelled_paths(sample, "X", self.model_._targets, None, None)
        try:
            increases, _ = self.model_._predictor.importance(paths, "", self.threads or 0)
        except Error as error:
            self._importances = str(error)
        else:
            names = map(str, range(self.n_features_in_)) if self._was_sparse else map(str.strip, self._names)
            shares = np.maximum([increases.get(name, 0.0) for name in names], 0)
            self._importances = shares / (shares.sum() or 1)
        self._sample = None

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """`Model.importance` for each column of X, as shares that add up to 1. They are 0 if no column matters.

        They are measured when they are first read, on a sample of the validation rows, or else of the training rows.
        """
        check_is_fitted(self)
        self._measure_importances()
        if isinstance(self._importances, str):
            raise AttributeError(f"there are no feature_importances_: {self._importances}")
        return self._importances

    def _predict(self, X: Data) -> NDArray[np.float64]:
        check_is_fitted(self)
        (predictions,), _, unknown = self.model_._predict(self._rows(X, is_fitting=False), [0], self.threads or 0)
        # Every fold has some values that its training did not see.
        warn_of([column.text for column in unknown.values() if column.is_nearly_all])
        return predictions


@dataclasses.dataclass(repr=False, eq=False, kw_only=True)
class LacunaClassifier(ClassifierMixin, _Estimator):
    """A model of two or more classes. The parameters are those of `lacuna.train`, and `model_` is its result.

    `class_weight` is "balanced", or a dict of classes and weights. It multiplies any `sample_weight`.
    """

    class_weight: Literal["balanced"] | dict[Any, float] | None = None

    def _set_classes(self, classes: Any, y: Any) -> None:
        check_classification_targets(y)
        self.classes_ = np.unique(classes)
        if len(self.classes_) < 2:
            raise ValueError(f"y has {len(self.classes_)} class, and a classifier needs at least 2")
        self._class_weights = compute_class_weight(self.class_weight, classes=self.classes_, y=y)

    def _targets(self, y: Any, sample_weight: Any) -> tuple[NDArray[Any], NDArray[np.float64] | None]:
        y, weights = _labels(y), _weights(sample_weight)
        if not (is_known := np.isin(y, self.classes_)).all():
            raise ValueError(f"the label {y[~is_known].tolist()[0]!r} is not among the classes {self.classes_}")
        numbers = np.searchsorted(self.classes_, y)
        if self.class_weight is None or (weights is not None and len(weights) != len(y)):
            return numbers, weights
        return numbers, self._class_weights[numbers] * (1 if weights is None else weights)

    def fit(
        self,
        X: Data,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Data = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """The validation rows decide when to stop, and the weights of their best epoch are kept."""
        y = _labels(y)
        self._set_classes(y, y)
        task = "binary" if len(self.classes_) == 2 else "multiclass"
        return self._fit(X, y, sample_weight, (X_val, y_val, sample_weight_val), task=task)

    def partial_fit(self, X: Data, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """One pass over these rows. The first call needs `classes`: all that may ever come."""
        if self.class_weight == "balanced":
            raise ValueError('partial_fit cannot tell what "balanced" is; give a dict, as compute_class_weight makes')
        y = _labels(y)
        if hasattr(self, "model_"):
            if classes is not None and not np.array_equal(np.unique(classes), self.classes_):
                raise ValueError(f"classes={classes!r} is not the same as before, when it was {self.classes_!r}")
            self._set_classes(self.classes_, self.classes_)
            return self._partial_fit(X, y, sample_weight)
        if classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit")
        self._set_classes(classes, y)
        # A binary model starts from the classes' shares, so it needs both. A softmax over two classes does not.
        numbers, weights = self._targets(y, sample_weight)
        is_binary = len(self.classes_) == 2 and np.count_nonzero(np.bincount(numbers, weights)) == 2
        task = "binary" if is_binary else "multiclass"
        return self._partial_fit(X, y, sample_weight, task=task, classes=range(len(self.classes_)))

    def predict_proba(self, X: Data) -> NDArray[np.float64]:
        probabilities = self._predict(X)
        if probabilities.ndim == 1:
            return np.column_stack([1 - probabilities, probabilities])
        return probabilities[:, np.argsort([int(number) for number in self.model_.classes])]

    def predict(self, X: Data) -> NDArray[Any]:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])


@dataclasses.dataclass(repr=False, eq=False, kw_only=True)
class LacunaRegressor(RegressorMixin, _Estimator):
    """A model of a number. The parameters are those of `lacuna.train`, and `model_` is its result."""

    loss: Loss | None = None

    def _targets(self, y: Any, sample_weight: Any) -> tuple[NDArray[Any], NDArray[np.float64] | None]:
        return check_array(_labels(y), ensure_2d=False, dtype=float, input_name="y"), _weights(sample_weight)

    def fit(
        self,
        X: Data,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Data = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """The validation rows decide when to stop, and the weights of their best epoch are kept."""
        return self._fit(X, y, sample_weight, (X_val, y_val, sample_weight_val), task="regression")

    def partial_fit(self, X: Data, y: Any, sample_weight: Any = None) -> Self:
        """One pass over these rows. The first batch says little of the labels' tail, so the default loss is squared."""
        return self._partial_fit(X, y, sample_weight, task="regression", loss=self.loss or "squared")

    def predict(self, X: Data) -> NDArray[np.float64]:
        return self._predict(X)
