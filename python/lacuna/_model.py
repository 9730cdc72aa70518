"""Training a model, and using it."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import operator
import os
import traceback
import warnings
from typing import Any, Literal, Unpack

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from . import _core
from ._data import LABEL, Inputs, Targets, items_of, read, require_same_order
from ._errors import DataWarning, Error, OptionError
from ._files import ModelFiles, path_of_all_ranks
from ._options import SCHEMA_KEYWORDS, Data, Names, Path, TrainOptions, plain_keywords
from ._progress import Listener
from ._results import Embeddings, Explanation, Output, Report, Scores, UnknownValues, report_of, scores_of
from ._tables import column_of, is_one_value


def warn_of(notes: list[str]) -> None:
    """The warnings point at the first caller outside this package."""
    for note in notes:
        packages = [frame.f_globals.get("__package__") for frame, _ in traceback.walk_stack(inspect.currentframe())]
        inside = list(itertools.takewhile(lambda package: package == __package__, packages))
        warnings.warn(note, DataWarning, stacklevel=len(inside) + 1)


class Model:
    """A trained model, from `train` or `load`. It pickles, and may be used on several threads at once.

    Only `apply_delta` changes it. Wherever a method takes rows, it takes them in any form that `train` does. Zero
    threads mean one for each core.
    """

    report: Report | None
    """What the run that made the model did. None for a model that was loaded."""
    _has_taken_deltas = False

    def __init__(
        self, files: ModelFiles | None, report: Report | None = None, features: tuple[Data, Data] = (None, None)
    ) -> None:
        self._maybe_files = files
        self._features = features
        self.report = report

    def __getstate__(self) -> dict[str, Any]:
        return {"_maybe_files": self._files, "_features": self._features, "report": self.report}

    def __repr__(self) -> str:
        return str(self._description["text"]).rstrip()

    @property
    def _files(self) -> ModelFiles:
        if self._has_taken_deltas:
            raise Error("the model has taken deltas that its files lack; load it again for this")
        if self._maybe_files is None:
            raise Error("the model was saved on another host; give out= a path that all the ranks share")
        return self._maybe_files

    def _load(self, history: Data = None) -> _core.Predictor:
        inputs = Inputs()
        users, items = self._features
        notes: list[str] = []
        predictor = _core.Predictor(
            self._files.file,
            inputs.paths(users, "user_features"),
            inputs.paths(items, "item_features"),
            inputs.paths(history, "history"),
            notes,
        )
        warn_of(notes)
        return predictor

    def _knowing(self, history: Data) -> _core.Predictor:
        return self._predictor if history is None else self._load(history)

    @functools.cached_property
    def _predictor(self) -> _core.Predictor:
        return self._load()

    @functools.cached_property
    def _description(self) -> dict[str, Any]:
        return self._predictor.describe()

    @property
    def _targets(self) -> Targets:
        return Targets(self._description["label"] or LABEL, self._description["weight"])

    @property
    def task(self) -> str:
        """One of "binary", "regression", "multiclass" and "ranking"."""
        return str(self._description["task"])

    @property
    def columns(self) -> list[str]:
        """The columns that a row must have. In a ranking, the user's and the item's come first."""
        return list(self._description["columns"])

    @property
    def classes(self) -> list[str]:
        """The labels whose probabilities `predict` gives: one in a binary task, and all in a multiclass task."""
        return [self._description["positive"]] if self.task == "binary" else list(self._description["classes"])

    @property
    def outputs(self) -> list[Output]:
        """The first is what `predict` gives. Further labels and the named outputs of a model of your own follow it."""
        return [Output(name, width, list(classes)) for name, width, classes in self._description["outputs"]]

    def predict(self, data: Data, *, threads: int = 0) -> NDArray[np.float64]:
        """A probability, a regression's label or a ranking's score for each row.

        A multiclass model gives a matrix, with a column for each of `classes`.
        """
        (predictions,), notes, _ = self._predict(data, [0], threads)
        warn_of(notes)
        return predictions

    def predict_outputs(
        self, data: Data, names: Names | None = None, *, threads: int = 0
    ) -> dict[str, NDArray[np.float64]]:
        """Like `predict`, for some of `outputs` or by default for all. An output that is wider than 1 is a matrix."""
        known = [output.name for output in self.outputs]
        wanted = known if names is None else [names] if isinstance(names, str) else list(names)
        for name in wanted:
            if name not in known:
                raise OptionError(f"the model has no output {name!r}; its outputs are {known}")
        arrays, notes, _ = self._predict(data, [known.index(name) for name in wanted], threads)
        warn_of(notes)
        return dict(zip(wanted, arrays, strict=True))

    def unknown_values(self, data: Data, *, threads: int = 0) -> dict[str, UnknownValues]:
        """For each of `columns`, how many of the rows' values the model has not seen."""
        return self._predict(data, [], threads)[2]

    def _predict(
        self, data: Data, wanted: list[int], threads: int
    ) -> tuple[list[NDArray[np.float64]], list[str], dict[str, UnknownValues]]:
        inputs = Inputs()
        arrays, notes, unknown = self._predictor.predict(inputs.paths(data, "data"), wanted, operator.index(threads))
        outputs = self.outputs
        for place, output in enumerate(outputs[position] for position in wanted):
            if output.width > 1 or output.classes:
                arrays[place] = arrays[place].reshape(-1, output.width)
        return arrays, notes, {column: UnknownValues(**fields) for column, fields in unknown.items()}

    def evaluate(
        self,
        data: Data,
        label: Any = None,
        *,
        weight: Any = None,
        group: str = "",
        exclude: Data = None,
        history: Data = None,
        threads: int = 0,
    ) -> Scores:
        """Measures the model on labelled rows. `label` and `weight` replace the columns that training had.

        `group` names a column, such as the user, within whose values to measure the AUC as well. For a ranking, `data`
        is a log, and `exclude` should be the log that the model was trained on, unless the model keeps histories.
        `history` is a log by which to know its users, who may be new.
        """
        inputs = Inputs()
        paths = inputs.labelled_paths(data, "data", self._targets, label, weight)
        scores, notes = self._knowing(history).evaluate(paths, group, inputs.paths(exclude, "exclude"), threads)
        warn_of(notes)
        return scores_of(scores)

    def explain(self, data: Data, *, threads: int = 0) -> Explanation:
        """Each column's part in each row's prediction."""
        inputs = Inputs()
        columns, parts, bases, predictions, best, notes = self._predictor.explain(
            inputs.paths(data, "data"), operator.index(threads)
        )
        warn_of(notes)
        names = self.classes
        classes = [names[position] for position in best] if self.task == "multiclass" else None
        return Explanation(columns, parts.reshape(-1, len(columns)), bases, predictions, classes)

    def importance(
        self, data: Data, label: Any = None, *, weight: Any = None, picture: Path | None = None, threads: int = 0
    ) -> dict[str, float]:
        """How much the log loss, or a regression's RMSE, rises when each column is shuffled. The largest comes first.

        `label` and `weight` are as in `evaluate`. `picture` names an .svg file for a bar chart.
        """
        inputs = Inputs()
        paths = inputs.labelled_paths(data, "data", self._targets, label, weight)
        columns, notes = self._predictor.importance(paths, os.fspath(picture or ""), operator.index(threads))
        warn_of(notes)
        return columns

    def recommend(
        self,
        users: Any = None,
        *,
        top: int = 10,
        exclude: Any = None,
        among: Any = None,
        history: Any = None,
        threads: int = 0,
    ) -> pa.Table:
        """The best items for one user, for several, or by default for all, as a table of user, item and score.

        `exclude` is a list of items, or a log of the items that each user already has. If `among` lists some items,
        only those are ranked. `history` is one visitor's items, oldest first, or a log of several visitors.
        """
        best = self._best(False, users, top, exclude, among, history, threads)
        return best.rename_columns(["user", "item", "score"])

    def similar_items(self, items: Any = None, *, top: int = 10, among: Any = None, threads: int = 0) -> pa.Table:
        """Like `recommend`, for the items that are most like other items. The columns are item, similar and score."""
        return self._best(True, items, top, None, among, None, threads).rename_columns(["item", "similar", "score"])

    def _best(
        self, is_of_items: bool, ids: Any, top: int, exclude: Any, among: Any, history: Any, threads: int
    ) -> pa.Table:
        if self.task != "ranking":
            raise Error(f'only a model with task="ranking" recommends, and this one\'s task is {self.task}')
        inputs = Inputs()

        def paths_of_ids(values: Any, column: str, name: str) -> list[str]:
            if values is None:
                return []
            return inputs.paths({column: column_of([values] if is_one_value(values) else values, name)}, name)

        user, item = self.columns[:2]
        asked = paths_of_ids(ids, item, "items") if is_of_items else paths_of_ids(ids, user, "users")
        excluded, visited = items_of(exclude, "exclude"), items_of(history, "history")
        firsts, items, scores, notes = self._knowing(history if visited is None else None).recommend(
            is_of_items,
            asked,
            operator.index(top),
            inputs.paths(exclude if excluded is None else None, "exclude"),
            paths_of_ids(among, item, "among"),
            excluded or [],
            visited,
            threads,
        )
        warn_of(notes)
        return pa.table([pa.array(firsts, pa.string()), pa.array(items, pa.string()), scores], names=["a", "b", "c"])

    def embeddings(self, column: str = "", *, table: str = "") -> Embeddings:
        """The learnt vectors of one column's values, or of all values. `table` is "factors", "weights" or a name."""
        return Embeddings(*_core.embeddings(self._files.file, table, column))

    def save(self, path: Path) -> None:
        """Writes the file that `load`, the command and C++ read. A model with sharded tables is a folder."""
        self._files.file.save(os.fspath(path))

    def pack(self, path: Path, *, precision: Literal["float32", "bfloat16", "int8"] | None = None) -> None:
        """Writes the model for serving, with no optimizer state. By default the tables keep their precision."""
        self._files.file.pack(os.fspath(path), precision)

    def export_onnx(self, path: Path) -> str:
        """Writes the model as ONNX, and returns a description of its inputs and outputs."""
        return self._files.export_onnx(os.fspath(path))

    def next_delta(self) -> str:
        """The path at which training saves the delta that `apply_delta` needs next. A file there is whole."""
        return self._predictor.next_delta()

    def apply_delta(self, path: Path) -> None:
        """Takes the next delta, while other threads go on predicting. A delta that is refused changes nothing.

        The model then still predicts, evaluates and explains. To save, pack, export, pickle or train it, load it again.
        """
        self._predictor.apply_delta(os.fspath(path))
        self._has_taken_deltas = True

    def train(
        self,
        data: Data,
        label: Any = None,
        *,
        weight: Any = None,
        verbose: bool = True,
        **options: Unpack[TrainOptions],
    ) -> Model:
        """Returns a model that goes on from this one. It keeps this one's columns and, by default, its options.

        On new rows, `epochs` counts the further epochs. On the same rows it counts from the first run's start.
        """
        keywords = plain_keywords(options)
        for name in sorted(keywords.keys() & {"resume", *SCHEMA_KEYWORDS}):
            raise OptionError(f"{name}= cannot go with Model.train, which keeps this model's task and columns")
        return run(data, label, weight, self._targets, verbose, keywords, self._files.file)

    def _train_once_more(self, data: pa.Table, **options: Any) -> Model:
        """One more epoch, whether or not the rows are those of this model's run. It needs that run's `report`."""
        assert self.report is not None
        # Only the library can tell whether the rows are the same. It then takes no step, or finds epoch 1 long past.
        with contextlib.suppress(OptionError):
            model = self.train(data, epochs=1, **options)
            if model.report is not None and model.report.steps > self.report.steps:
                return model
        return self.train(data, epochs=self.report.epochs + 1, **options)


# Python 3.11 computes these under a lock, which would stay held in a child that another thread forks meanwhile.
for _name in ("_predictor", "_description"):
    vars(Model)[_name].lock = contextlib.nullcontext()


def load(path: Path, *, user_features: Data = None, item_features: Data = None) -> Model:
    """Opens any model of Lacuna: a file, a packed file or a folder of shards.

    For a ranking, the features are those of new users and items. They count in predicting, evaluating and recommending.
    """
    features = (read(user_features, "user_features"), read(item_features, "item_features"))
    model = Model(ModelFiles(os.fspath(path)), features=features)
    model._predictor = model._load()
    return model


def train(
    data: Data, label: Any = None, *, weight: Any = None, verbose: bool = True, **options: Unpack[TrainOptions]
) -> Model:
    """Trains a model of one column, or a recommender from a log. The options are the flags of `lacuna train`.

    `data` is a path or a list of paths; a table of pandas, Polars or PyArrow; a dict of columns; or a matrix of NumPy
    or SciPy. `label` and `weight` are each the name of a column, or a value for each row. Under mpirun, every rank
    makes the same call, and the ranks train one model together.
    """
    keywords = plain_keywords(options)
    if "resume" in keywords and keywords.keys() & SCHEMA_KEYWORDS:
        warn_of([f"the columns, their kinds and the task are those in {keywords['resume']}, whatever the keywords say"])
    require_same_order(data, "data", label=label, weight=weight)
    data = read(data, "data")
    targets = Targets.for_new_model(data, label, weight)
    keywords |= {"label": None if label is None else targets.label, "weight": targets.weight}
    return run(data, label, weight, targets, verbose, keywords)


def run(
    data: Data,
    label: Any,
    weight: Any,
    targets: Targets,
    verbose: bool,
    keywords: dict[str, Any],
    resumed: _core.ModelFile | None = None,
) -> Model:
    inputs = Inputs()
    keywords["data"] = inputs.labelled_paths(data, "data", targets, label, weight)
    for name in ("user_features", "item_features"):
        keywords[name] = inputs.paths(keywords.get(name), name)
    for name in ("test", "validation"):
        held = keywords.get(name)
        is_in_parts = isinstance(held, tuple) and len(held) in (2, 3) and not isinstance(held[0], str | os.PathLike)
        rows, labels, weights = (*held, None)[:3] if isinstance(held, tuple) and is_in_parts else (held, None, None)
        keywords[name] = inputs.labelled_paths(rows, name, targets, labels, weights)

    listener = Listener(verbose)
    with contextlib.ExitStack() as stack:
        stack.callback(listener.clear)
        is_temporary = "out" not in keywords
        if is_temporary:
            keywords["out"] = stack.enter_context(temporary_out(keywords))
        report = report_of(_core.train(keywords, listener, resumed))
        out = keywords["out"]
        model = Model(ModelFiles(out, is_temporary) if os.path.isfile(out) or os.path.isdir(out) else None, report)
    warn_of(listener.warnings)
    return model


def temporary_out(keywords: dict[str, Any]) -> contextlib.AbstractContextManager[str]:
    saving = [name for name, keyword in _core.KEYWORDS.items() if keyword["needs"] == "out"]
    for name in (*saving, "stragglers", "reduction"):
        if keywords.get(name, False) is not False:
            raise OptionError(f"{name}= needs out=")
    return path_of_all_ranks(_core.World())
