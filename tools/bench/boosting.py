"""Times a default `lacuna train` beside CatBoost's defaults, from CSV files to test scores, in alternating rounds."""

import argparse
import csv
import json
import statistics
import subprocess
import tempfile
import time

import catboost
import pandas as pd
from sklearn import metrics

SCORES = {"binary": "auc", "multiclass": "accuracy", "regression": "rmse"}


def with_lacuna(flags: argparse.Namespace) -> float:
    with tempfile.NamedTemporaryFile() as report:
        command = [flags.lacuna, "train", flags.train, "--test", flags.test, "--label", flags.label]
        command += ["--task", flags.task, "--report", report.name]
        command += ["--columns", ",".join(flags.columns)] if flags.columns else []
        subprocess.run(command, check=True, capture_output=True)
        with open(report.name) as written:
            return float(json.load(written)["test"][SCORES[flags.task]])


def with_catboost(flags: argparse.Namespace) -> float:
    with open(flags.train) as file:
        delimiter = csv.Sniffer().sniff(file.readline()).delimiter
    train, test = (pd.read_csv(path, sep=delimiter) for path in (flags.train, flags.test))
    columns = flags.columns or [name for name in train if name != flags.label]
    for rows in (train, test):
        for name in flags.times:
            rows[name] = pd.to_datetime(rows[name]).astype("int64")
    words = [name for name in columns if name in flags.ids or not pd.api.types.is_numeric_dtype(train[name])]
    for rows in (train, test):
        rows[words] = rows[words].fillna("").astype(str)
    kind = catboost.CatBoostRegressor if flags.task == "regression" else catboost.CatBoostClassifier
    categories = [name for name in words if name not in flags.text]
    model = kind(cat_features=categories, text_features=flags.text or None, verbose=0, allow_writing_files=False)
    model.fit(train[columns], train[flags.label])
    if flags.task == "binary":
        return float(metrics.roc_auc_score(test[flags.label], model.predict_proba(test[columns])[:, 1]))
    score = metrics.root_mean_squared_error if flags.task == "regression" else metrics.accuracy_score
    return float(score(test[flags.label], model.predict(test[columns])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("lacuna", "train", "test", "label"):
        parser.add_argument(name)
    parser.add_argument("--task", choices=SCORES, default="binary")
    parser.add_argument("--columns", nargs="+", default=[], help="the only features, for both")
    for name, meaning in {"ids": "are categories", "times": "are times", "text": "hold sentences"}.items():
        parser.add_argument(f"--{name}", nargs="+", default=[], help=f"tells CatBoost that these columns {meaning}")
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    results: dict[str, list[tuple[float, float]]] = {"lacuna": [], "catboost": []}
    for _ in range(flags.rounds):
        for name, run in (("lacuna", with_lacuna), ("catboost", with_catboost)):
            start = time.perf_counter()
            score = run(flags)
            results[name].append((time.perf_counter() - start, score))
    for name, runs in results.items():
        print(
            f"{name}: {statistics.median(seconds for seconds, _ in runs):.2f} s, {SCORES[flags.task]} {runs[0][1]:.6g}"
        )


if __name__ == "__main__":
    main()
