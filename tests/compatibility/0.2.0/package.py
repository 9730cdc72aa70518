"""Uses the models and pickles in stored/, and trains from each kind of data. `package.py save` made the pickles."""

import pickle
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import scipy.sparse
from sklearn.model_selection import cross_val_score

import lacuna
from lacuna.sklearn import LacunaClassifier, LacunaRegressor

clicks, later, views = (pd.read_csv(f"data/{name}.csv") for name in ("clicks", "later", "views"))
COLUMNS = ["user", "item", "price", "age"]
SMALL: dict[str, Any] = {"model": "fm", "dim": 2, "optimizer": "adagrad", "learning_rate": 0.2, "epochs": 3}


def show(title: str, *values: Any) -> None:
    print(title, *(element for value in values for element in np.ravel(value)))


def save() -> None:
    pickles = {
        "model": lacuna.train(clicks, "click", columns=COLUMNS, test=later, verbose=False, **SMALL),
        "stream": lacuna.load("stored/stream.model"),
        "manifest": lacuna.load("stored/manifest.model"),
        "ranking": lacuna.load("stored/ranking.model", item_features=pd.read_csv("data/new_items.csv")),
        "classifier": LacunaClassifier(**SMALL).fit(clicks[COLUMNS], clicks["grade"]),
        "regressor": LacunaRegressor(**SMALL).fit(clicks[["user", "age"]].to_numpy(), clicks["stars"]),
    }
    for name, value in pickles.items():
        Path(f"stored/{name}.pickle").write_bytes(pickle.dumps(value))


def unpickled(name: str) -> Any:
    return pickle.loads(Path(f"stored/{name}.pickle").read_bytes())


def use_pickles() -> None:
    model = unpickled("model")
    show("model", model.task, model.columns, model.classes, model.predict(later))
    show("report", model.report.epochs, model.report.steps, model.report.test.log_loss)
    show("resumed", model.train(clicks, epochs=4, verbose=False).predict(later))
    model.save("saved")
    show("saved", lacuna.load("saved").predict(later), pickle.loads(pickle.dumps(model)).predict(later))
    show("stream", unpickled("stream").predict("data/tuesday.csv"))
    show("manifest", unpickled("manifest").predict("data/later.csv"))
    show("ranking", *unpickled("ranking").recommend("u1", among=[30, 31]).to_pydict().values())
    classifier = unpickled("classifier")
    show(
        "classifier", classifier.classes_, classifier.predict(later[COLUMNS]), classifier.predict_proba(later[COLUMNS])
    )
    show("parameters", classifier.get_params()["dim"], classifier.model_.task)
    show("fitted again", classifier.fit(later[COLUMNS], later["click"]).classes_)
    show("regressor", unpickled("regressor").predict(later[["user", "age"]].to_numpy()))


def use_files() -> None:
    model = lacuna.load("stored/guessed.model")
    for rows in ("data/later.csv", later, pa.Table.from_pandas(later), later.to_dict("records")):
        show("guessed", model.predict(rows))
    scores = model.evaluate(clicks, group="item")
    show("scores", scores.examples, scores.auc, scores.log_loss, scores.group_auc)
    items = model.embeddings("item")
    show("embeddings", items.values, items.vectors)
    classes = lacuna.load("stored/multiclass.model")
    show("classes", classes.classes, classes.predict({"user": 1, "age": 40}), classes.evaluate(later).accuracy)
    show("sharded", lacuna.load("stored/sharded.model").predict(later))
    show("sparse", lacuna.load("stored/libsvm.model").predict(scipy.sparse.csr_matrix([[0, 1, 0, 0, 0, 300.0]])))
    ranking = lacuna.load("stored/ranking.model")
    print(*(best := ranking.recommend(["u0", "u3"], top=2, exclude=views)).column_names)
    show("best", *best.to_pydict().values(), *ranking.similar_items([10], top=2).to_pydict().values())
    show("ndcg", ranking.evaluate("data/later_views.csv", exclude=views).ndcg_at_10)

    export = ["lacuna", "export", "stored/int8.packed", "--format", "onnx", "--out", "model.onnx"]
    subprocess.run(export, check=True, capture_output=True)
    inputs = {"user": ["3", "9"], "item": ["a", "b"], "price": [3.5, np.nan], "tags": [["red", "eco"], ["new", ""]]}
    show("onnx", *onnxruntime.InferenceSession("model.onnx").run(["prediction"], inputs))


def train_afresh() -> None:
    clicks.to_parquet("clicks.parquet")
    labels, numbers = clicks["click"].to_numpy(), clicks[["user", "age"]].to_numpy()
    for data, label in [("clicks.parquet", "click"), (clicks.to_dict("list"), "click"), (numbers, labels)]:
        model = lacuna.train(data, label, verbose=False, **SMALL)
        show("learns", model.evaluate(data, label).auc > 0.7, model.report.epochs)
    model = lacuna.train(views, task="ranking", user="user", item="item", weight="plays", verbose=False, **SMALL)
    show("recommends", len(model.recommend(top=2)))
    show("folds", cross_val_score(LacunaClassifier(**SMALL), clicks[COLUMNS], labels, cv=2, scoring="roc_auc") > 0.6)
    for options, refusal in [({"epochs": -1}, lacuna.OptionError), ({"columns": ["absent"]}, lacuna.Error)]:
        try:
            lacuna.train(clicks, "click", verbose=False, **options)
        except refusal:
            print("refused")
    show("rank", lacuna.launched_rank(), issubclass(lacuna.DataWarning, Warning))


if sys.argv[1:] == ["save"]:
    save()
else:
    use_pickles()
    use_files()
    train_afresh()
