"""A column's type keeps its meaning, and the same rows give the same predictions by every way in."""

import datetime
import os
import subprocess
import uuid
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest

import lacuna
from lacuna.sklearn import LacunaClassifier, LacunaRegressor

pytestmark = pytest.mark.filterwarnings("ignore::lacuna.DataWarning")
QUICK = {"epochs": 2, "verbose": False}
DAY_FORMS = ["%Y-%m-%d", "%d.%m.%Y", "%d %b %Y", "%Y/%m/%d", "%Y-%m-%dT%H:%M:%SZ", "%B %d, %Y"]


def sales(count, seed):
    random = np.random.default_rng(seed)
    member, shop, day = random.random(count) < 0.5, random.integers(1, 30, count), random.integers(40, size=count)
    return pd.DataFrame(
        {
            "member": member,
            "shop": shop,
            "day": [datetime.date(2025, 1, 1) + datetime.timedelta(int(days)) for days in day],
            "device": [uuid.UUID(int=0xABC << 100 | int(number)) for number in random.integers(5, size=count)],
            "y": (random.logistic(size=count) < 2 * member + shop % 3 + day / 10 - 4).astype(int),
        }
    )


def as_texts(rows, random):
    day_form, shop_form = random.choice(DAY_FORMS), random.choice(["{}", "{}.0", "{}.000", "\N{NO-BREAK SPACE}{}"])
    return rows.assign(
        member=rows.member.map(
            random.choice([str, lambda x: str(x).lower(), lambda x: str(x).upper(), "{:.1f}".format])
        ),
        shop=rows.shop.map(shop_form.format),
        day=rows.day.map(lambda day: day.strftime(day_form)),
        device=rows.device.map(random.choice([str, lambda x: str(x).upper()])),
    )


def containers(rows, random):
    yield as_texts(rows, random)
    as_texts(rows, random).to_csv("rows.csv", index=False)
    yield "rows.csv"
    yield rows.astype({"member": float, "shop": "float32", "day": "datetime64[ms]"})
    yield rows.astype({"member": "boolean", "shop": "Int16"}).to_dict("records")
    yield pl.DataFrame(rows.to_dict("list"))
    table = pa.table(rows.drop(columns="device")).add_column(
        3, "device", pa.array([device.bytes for device in rows.device], pa.uuid())
    )
    yield table.set_column(0, "member", pa.Bool8Array.from_numpy(rows.member.to_numpy()))
    pyarrow.parquet.write_table(table, "rows.parquet")
    yield "rows.parquet"
    pyarrow.parquet.write_table(table, "rows.parquet", store_schema=False)
    yield "rows.parquet"


@pytest.mark.parametrize("options", [{"epochs": 2}, {"epochs": 2, "hash_rows": 10_000}, {"stream": True}])
def test_every_container_and_spelling_gives_the_same_predictions(options):
    random = np.random.default_rng(1)
    old, later = sales(600, 1), sales(60, 2)
    expected = lacuna.train(old, "y", verbose=False, **options).predict(later)
    assert len(set(expected)) > 50
    for rows in containers(old, random):
        model = lacuna.train(rows, "y", verbose=False, **options)
        for others in containers(later, random):
            np.testing.assert_array_equal(model.predict(others), expected)


def test_scikit_learn_and_onnx_agree_on_every_spelling():
    random = np.random.default_rng(1)
    old, later = sales(600, 1), sales(60, 2).drop(columns="y")
    later.loc[:5, "shop"] = 99
    estimator = LacunaClassifier(epochs=2).fit(old.drop(columns="y"), old.y)
    expected = estimator.model_.predict(later)
    estimator.model_.save("model")
    command = Path(os.environ["LACUNA_BUILD"]) / "bin/lacuna"
    subprocess.run([command, "export", "model", "--format", "onnx", "--out", "model.onnx"], check=True)
    session = onnxruntime.InferenceSession("model.onnx")
    numbers = {"shop:number": later.shop, "day:seconds": later.day.astype("datetime64[s]").astype(int)}
    for _ in range(20):
        texts = as_texts(later, random)
        np.testing.assert_array_equal(estimator.predict_proba(texts)[:, 1], expected)
        feeds = {
            port.name: numbers[port.name].to_numpy(np.float32) if ":" in port.name else list(texts[port.name])
            for port in session.get_inputs()
        }
        np.testing.assert_allclose(session.run(None, feeds)[0], expected, atol=1e-5)


def values_of(rows, **options):
    """The values that a model of the rows' first column has."""
    model = lacuna.train(rows, np.arange(len(rows)) % 2, **QUICK, **options)
    return model.embeddings(model.columns[0]).values


def test_a_category_stays_one_whatever_it_looks_like():
    assert values_of(pd.DataFrame({"code": pd.Categorical([250.1, 250.2])})) == ["250.1", "250.2"]
    assert values_of(pl.DataFrame({"code": ["250.1", "250.2"]}, {"code": pl.Categorical})) == ["250.1", "250.2"]


def test_a_single_value_among_lists_is_a_list():
    assert values_of(pd.DataFrame({"tags": [["red", "blue"], "", "none given", None]})) == ["red", "blue", "none given"]
    assert values_of(pd.DataFrame({"tags": [[1, "a"], (2,)]})) == ["1", "a", "2"]
    with pytest.raises(TypeError, match='column "tags" has lists, and also the text'):
        values_of(pd.DataFrame({"tags": [["red"], "red|blue"]}))


def test_a_time_among_dates_is_kept():
    times = [datetime.date(2025, 1, 1), datetime.datetime(2025, 1, 1, 14, 30)]
    for rows in (pd.DataFrame({"at": pd.Series(times, dtype=object)}), [{"at": time} for time in times]):
        assert values_of(rows, categorical="at") == ["2025-01-01", "2025-01-01 14:30:00"]


def test_periods_are_their_texts_or_are_refused(command):
    rows = pd.DataFrame({"month": pd.period_range("2025-01", periods=2, freq="M")})
    assert values_of(rows) == values_of(pa.table(rows)) == ["2025-01", "2025-02"]
    rows.assign(y=[0, 1]).to_parquet("rows.parquet")
    with pytest.raises(AssertionError, match=r'column "month" has a type that cannot be read.*pandas\.period'):
        command("train", "rows.parquet", "--label", "y")


def test_masked_numbers_are_missing():
    numbers = np.array([[1.5, 1], [2.5, 2], [-999, 1], [3.5, 2]])
    masked, labels = np.ma.masked_equal(numbers, -999), [1.0, 2.0, 9.0, 3.0]
    expected = LacunaRegressor(epochs=3).fit(masked.filled(np.nan), labels).predict(masked.filled(np.nan))
    np.testing.assert_array_equal(LacunaRegressor(epochs=3).fit(masked, labels).predict(masked), expected)
    assert "missing" in values_of(masked)
    with pytest.raises(ValueError, match="y has masked values"):
        LacunaRegressor().fit(numbers, np.ma.masked_equal(labels, 9))


def test_a_named_index_is_a_column_but_not_for_scikit_learn(clicks):
    assert lacuna.train(clicks.set_index("user"), "clicked", **QUICK).columns == ["ad", "price", "user"]
    rows = clicks.set_index("user")
    assert LacunaClassifier(epochs=1).fit(rows[["ad"]], rows.clicked).model_.columns == ["ad"]


def test_ids_that_a_float_has_rounded_are_refused():
    log = pd.DataFrame({"user": [12 * 10**17, None, 12 * 10**17 + 1], "item": [1, 2, 3]})
    with pytest.raises(lacuna.Error, match='column "user".*a float has rounded'):
        lacuna.train(log, task="ranking", user="user", item="item", **QUICK)


def test_labels_in_another_order_are_refused(clicks):
    rows = clicks[["user", "ad"]]
    with pytest.raises(lacuna.OptionError, match="label has the index of data in another order"):
        lacuna.train(rows.sort_values("ad"), clicks.clicked, **QUICK)
    model = lacuna.train(rows[5:], clicks.clicked[5:].reset_index(drop=True), **QUICK)
    with pytest.raises(lacuna.OptionError, match="label has the index of data in another order"):
        model.evaluate(rows[::-1], clicks.clicked)


def test_a_column_of_unknown_values_is_counted_and_warned_of(clicks):
    rows = clicks[["user", "ad"]]
    estimator = LacunaClassifier(epochs=1).fit(rows, clicks.clicked)
    other = rows.assign(user=rows.user.str.upper(), ad=rows.ad.where(rows.index >= 500, "new"))
    unknown = estimator.model_.unknown_values(other)
    assert [(column.share, column.is_nearly_all) for column in unknown.values()] == [(1, True), (0.25, False)]
    with pytest.warns(lacuna.DataWarning, match=r'column "user": 2000 of 2000 .* "U\d+".* "u\d+"') as caught:
        estimator.predict(other)
    assert [warning.filename for warning in caught] == [__file__]
