"""`lacuna.train`: its data, its keywords and its errors. The command gives the expected models."""

import re
import tracemalloc
import typing
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from sklearn.datasets import dump_svmlight_file

import lacuna

QUICK = {"epochs": 2, "verbose": False}

FORMS = {
    "path": lambda frame: Path("clicks.csv"),
    "paths": lambda frame: ["clicks.csv"],
    "pandas": lambda frame: frame,
    "pandas with an index": lambda frame: frame.set_index(np.arange(len(frame))[::-1] * 3),
    "categories": lambda frame: frame.astype({"user": "category"}),
    "polars": pl.from_pandas,
    "pyarrow": pa.Table.from_pandas,
    "dict": lambda frame: frame.to_dict("list"),
    "records": lambda frame: frame.to_dict("records"),
    "parquet": lambda frame: frame.to_parquet("clicks.parquet") or "clicks.parquet",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_rows_gives_the_commands_model(form, clicks, command):
    clicks.to_csv("clicks.csv", index=False)
    command("train", "clicks.csv", "--label", "clicked", "--model", "fm", "--epochs", "2", "--out", "expected")
    lacuna.train(FORMS[form](clicks), label="clicked", model="fm", **QUICK).save("model")
    assert Path("model").read_bytes() == Path("expected").read_bytes()


def test_columns_that_arrow_cannot_hold_count_as_their_texts(clicks):
    rows = clicks.assign(mixed=[1, "a", 2.5, None] * 500, band=pd.cut(clicks.price, 3))
    rows.to_csv("rows.csv", index=False)
    for name, data in (("table", rows), ("file", "rows.csv")):
        lacuna.train(data, "clicked", out=name, **QUICK)
    assert Path("table").read_bytes() == Path("file").read_bytes()


def test_a_sparse_matrix_is_read_as_libsvm(command):
    matrix = scipy.sparse.random_array((300, 40), density=0.2, rng=1, format="csr")
    matrix.data = np.ceil(matrix.data * 8) / 8
    labels = (matrix @ np.linspace(-1, 1, 40) > 0).astype(int)
    dump_svmlight_file(matrix, labels, "rows.svm")
    command("train", "rows.svm", "--epochs", "2", "--out", "expected")
    expected = np.loadtxt(command("predict", "expected", "rows.svm").splitlines()[1:])

    model = lacuna.train(matrix.tocoo(), labels, test=(matrix, labels), **QUICK)
    np.testing.assert_allclose(model.predict(matrix), expected, rtol=1e-7)
    assert model.evaluate(matrix, labels).auc == model.report.test.auc > 0.8


def test_labels_and_weights_may_be_apart_from_the_rows(clicks):
    weights = np.where(clicks.clicked == 1, 3.0, 1.0)
    apart = lacuna.train(clicks.drop(columns="clicked"), clicks.clicked, weight=weights, **QUICK)
    together = lacuna.train(clicks.assign(w=weights), "clicked", weight="w", **QUICK)
    rows = clicks[apart.columns]
    np.testing.assert_array_equal(apart.predict(rows), together.predict(rows))
    assert apart.predict(rows).mean() > clicks.clicked.mean() + 0.1


def test_no_cell_becomes_a_python_object(clicks):
    many = pd.concat([clicks] * 100, ignore_index=True)
    lacuna.train(clicks, "clicked", **QUICK)
    tracemalloc.start()
    lacuna.train(many, "clicked", epochs=1, verbose=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * len(many)


def test_the_keywords_are_the_commands_flags(command):
    flags = set(re.findall(r"^\s+--([a-z0-9-]+)", command("train", "--help"), re.MULTILINE)) - {"help"}
    keywords = {"label", "weight", *lacuna.TrainOptions.__annotations__}
    assert {keyword.rstrip("_") for keyword in keywords} == {flag.replace("-", "_") for flag in flags}
    hints = typing.get_type_hints(lacuna.TrainOptions)
    for name in hints:
        literals = [part for part in typing.get_args(hints[name]) if typing.get_origin(part) is typing.Literal]
        choices = [choice for choice in lacuna._core.KEYWORDS[name]["choices"] if choice]
        assert [choice for part in literals for choice in typing.get_args(part)] == choices, name
    # The library takes every one of them, and only then finds that there is no data.
    with pytest.raises(lacuna.OptionError, match="data= names no file"):
        lacuna._core.train(dict.fromkeys(keywords), None, None)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"epochs": 0}, lacuna.OptionError, "epochs= must be at least 1, not 0"),
        ({"epochs": 1.5}, TypeError, "epochs= must be a whole number, not 1.5"),
        ({"cross": "no"}, TypeError, "cross= must be True or False"),
        ({"epoch": 1}, TypeError, "unexpected keyword argument 'epoch'"),
        ({"model": "tree"}, ValueError, 'model="tree" is not one of linear, fm, deepfm'),
        ({"dim": 4}, lacuna.OptionError, 'dim= needs model="fm"'),
        ({"checkpoint_every": 5}, lacuna.OptionError, "checkpoint_every= needs out="),
        ({"label": "bought"}, lacuna.Error, '"bought"'),
        ({"label": [0, 1]}, lacuna.OptionError, "has 2000 rows, but there are 2 values for its label"),
        ({"data": "absent.csv"}, lacuna.Error, "absent.csv"),
        ({"data": 3}, TypeError, "not int"),
    ],
)
def test_errors_name_their_cause(options, error, message, clicks):
    with pytest.raises(error, match=re.escape(message)):
        lacuna.train(**{"data": clicks, "label": "clicked", "verbose": False, **options})


def test_it_reports_on_standard_error_and_warns_of_a_useless_model(clicks, capsys):
    with pytest.warns(lacuna.DataWarning, match="hardly better") as caught:
        model = lacuna.train(clicks[["user", "clicked"]], "clicked")
    assert caught[0].filename == __file__
    assert f"train: 2000 rows, {model.report.train.text}" in capsys.readouterr().err
