"""What training, evaluating and reading a model return."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclasses.dataclass(frozen=True, repr=False)
class Scores:
    """How well a model does on some rows. A measure that does not suit the task is None."""

    examples: int
    text: str
    log_loss: float | None = None
    auc: float | None = None
    group_auc: float | None = None
    accuracy: float | None = None
    rmse: float | None = None
    recall_at_10: float | None = None
    ndcg_at_10: float | None = None
    ndcg_at_100: float | None = None
    average_precision: float | None = None
    calibration: float | None = None
    """The mean prediction over the mean label, which is 1 at best."""
    mean_absolute_error: float | None = None
    label: str = ""
    """The label's column, if the model has several labels."""
    more_labels: tuple[Scores, ...] = ()
    """The scores of the further labels."""

    def __repr__(self) -> str:
        return f"<Scores of {self.examples} rows: {self.text}>"


def scores_of(fields: dict[str, Any]) -> Scores:
    return dataclasses.replace(Scores(**fields), more_labels=tuple(map(scores_of, fields["more_labels"])))


@dataclasses.dataclass(frozen=True)
class Report:
    """What a run of training did."""

    train: Scores | None
    test: Scores | None
    held_out: Scores | None
    """The best scores of the trial that chose the number of epochs."""
    progressive: Scores | None
    """For a stream: the scores on each row, before the model learnt from it."""
    epochs: int
    steps: int
    seconds: float
    bad_rows: int | None = None
    """For a stream: how many bad rows the run met."""
    validation: Scores | None = None
    """The finished model's scores on the rows that decided when to stop."""
    model: str = ""
    """The model's type, such as "linear". The trial may have chosen it."""


def report_of(fields: dict[str, Any]) -> Report:
    scores: dict[str, Any] = {name: scores_of(value) for name, value in fields.items() if isinstance(value, dict)}
    return Report(**(fields | scores))


@dataclasses.dataclass(frozen=True)
class Output:
    """One of the things that a model gives for a row. A label's prediction has the name of its column."""

    name: str
    width: int
    classes: list[str]
    """For a multiclass label, the class whose probability each number is."""


@dataclasses.dataclass(frozen=True)
class Explanation:
    """Why some rows got their predictions.

    `bases + parts.sum(axis=1)` is a regression's `predictions`, or else their log odds.
    """

    columns: list[str]
    parts: NDArray[np.float64]
    """The Shapley value of each of `columns`, for each row."""
    bases: NDArray[np.float64]
    """What the model gives with every column hidden."""
    predictions: NDArray[np.float64]
    """An amount or a probability for each row."""
    classes: list[str] | None = dataclasses.field(repr=False)
    """In a multiclass task, each row's likeliest class, which is the one that is explained."""


@dataclasses.dataclass(frozen=True)
class Embeddings:
    """Row i of `vectors` stands for `values[i]` of the column, or the crossed columns, `features[i]`."""

    features: list[str] = dataclasses.field(repr=False)
    values: list[str] = dataclasses.field(repr=False)
    vectors: NDArray[np.float32]


@dataclasses.dataclass(frozen=True, repr=False)
class UnknownValues:
    """How much of one column a model has not seen. A list counts by its items."""

    values: int
    unknown: int
    share: float
    is_nearly_all: bool
    """True if the column is most likely spelled otherwise than in training, or its values never come again."""
    text: str

    def __repr__(self) -> str:
        return f"<{self.text}>"
