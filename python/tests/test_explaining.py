"""Parts and importance, from Python and from the command."""

import io
import xml.etree.ElementTree as ET
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import lacuna


def test_a_linear_models_parts_are_the_differences_that_its_columns_make(clicks):
    model = lacuna.train(clicks.drop(columns="price"), "clicked", task="regression", epochs=2, verbose=False)
    rows = clicks.head(3)
    found = model.explain(rows)
    assert (found.columns, found.classes) == (["user", "ad"], None)
    with pytest.warns(lacuna.DataWarning):
        expected = [model.predict(rows) - model.predict(rows.assign(**{name: "new"})) for name in found.columns]
    np.testing.assert_allclose(found.parts.T, expected, atol=1e-6)
    assert model.explain(rows.head(0)).parts.shape == (0, 2)


def test_many_classes_are_explained_as_by_the_command(clicks, command):
    rows = clicks.drop(columns="clicked")
    model = lacuna.train(rows, "ad", task="multiclass", model="fm", epochs=1, verbose=False)
    model.pack("model", precision="int8")
    model, rows = lacuna.load("model"), rows.head(50)
    found, probabilities = model.explain(rows), model.predict(rows)
    assert found.classes == [model.classes[best] for best in probabilities.argmax(axis=1)]
    np.testing.assert_allclose(
        1 / (1 + np.exp(-found.bases - found.parts.sum(axis=1))), probabilities.max(axis=1), 1e-5
    )
    rows.to_csv("rows.csv", index=False)
    printed = pd.read_csv(io.StringIO(command("explain", "model", "rows.csv")))
    assert list(printed) == ["prediction", "probability", "base", "user", "price"]
    assert list(printed.prediction) == found.classes
    np.testing.assert_allclose(
        printed.iloc[:, 1:], np.column_stack([found.predictions, found.bases, found.parts]), 1e-7
    )


def test_importance_finds_the_drivers_in_sorted_rows_and_draws_them():
    random = np.random.default_rng(2)
    rows = pd.DataFrame({name: random.normal(size=30_000) for name in ["noise", "<b>&\x1b", "größe"]}).assign(same="s")
    clicked = random.logistic(size=len(rows)) < 2 * rows["größe"] + rows["<b>&\x1b"]
    rows, clicked = rows.iloc[np.argsort(clicked)], np.sort(clicked)
    model = lacuna.train(rows, clicked, epochs=2, verbose=False)
    found = model.importance(rows, clicked, picture=Path("bars.svg"))
    assert list(found)[:2] == ["größe", "<b>&\x1b"]
    assert abs(found["noise"]) < 0.003 and found["same"] == 0
    bars = ET.parse("bars.svg").findall("{*}g")
    assert [bar[0].text for bar in bars[:2]] == ["größe", "<b>&\\x1b"]
    widths = np.array([float(bar[1].get("width")) for bar in bars])
    np.testing.assert_allclose(widths / widths[0], np.abs(list(found.values())) / found["größe"], atol=1e-3)
    assert model.importance(rows, clicked, threads=1) == found


def test_what_cannot_be_explained_is_refused(clicks):
    ranking = lacuna.train(clicks, task="ranking", user="user", item="ad", epochs=1, verbose=False)
    with pytest.raises(lacuna.OptionError, match="a ranking model cannot be explained"):
        ranking.explain(clicks)
    wide = scipy.sparse.eye(1100, format="csr")
    model = lacuna.train(wide, np.arange(1100) % 2, epochs=1, verbose=False)
    with pytest.raises(lacuna.OptionError, match="has 1100 indices"):
        model.explain(wide)
    assert len(model.importance(wide, np.arange(1100) % 2)) == 1100
