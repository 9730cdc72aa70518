"""What a trained or loaded model does."""

import io
import os
import pickle
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score

import lacuna

pytestmark = pytest.mark.filterwarnings("ignore:.*left out:lacuna.DataWarning")


@pytest.fixture(scope="module")
def model(clicks):
    return lacuna.train(clicks, "clicked", model="fm", epochs=8, verbose=False)


def printed_table(text, **options):
    return pd.read_csv(io.StringIO(text), **options)


def test_it_predicts_as_the_command_does_and_scores_as_scikit_learn_does(model, clicks, command):
    model.save("model")
    clicks.to_csv("clicks.csv", index=False)
    predictions = model.predict(clicks)
    np.testing.assert_allclose(
        predictions, printed_table(command("predict", "model", "clicks.csv")).prediction, rtol=1e-7
    )
    scores = model.evaluate(clicks, group="user")
    assert scores.auc == pytest.approx(roc_auc_score(clicks.clicked, predictions), abs=1e-6)
    assert scores.log_loss == pytest.approx(log_loss(clicks.clicked, predictions), abs=1e-6)
    assert scores.group_auc > 0.85
    assert (model.task, model.columns, model.classes) == ("binary", ["user", "ad", "price"], ["1"])
    assert model.predict(clicks[:0]).shape == (0,)


def test_labels_and_weights_are_used_or_refused_but_never_ignored(model, clicks):
    weights = np.where(clicks.clicked == 1, 3.0, 1.0)
    flipped = model.evaluate(clicks.assign(other=1 - clicks.clicked), "other")
    assert flipped.auc == pytest.approx(1 - model.evaluate(clicks).auc, abs=1e-6)
    for use in (model.evaluate, model.train):
        with pytest.raises(lacuna.OptionError, match="weight= needs a model that was trained with weights"):
            use(clicks, weight=weights)
    with pytest.raises(lacuna.OptionError, match="cross= cannot go with Model.train"):
        model.train(clicks, cross=True)

    X, y = clicks.drop(columns="clicked").rename(columns={"price": "weight"}), clicks.clicked
    weighted = lacuna.train(X, y, weight=weights, test=(X, y, weights), epochs=1, verbose=False)
    predictions = weighted.predict(X)
    assert weighted.report.test.log_loss == pytest.approx(log_loss(y, predictions, sample_weight=weights), abs=1e-6)
    assert weighted.evaluate(X, y, weight=weights) == weighted.report.test
    assert weighted.evaluate(X, y).log_loss == pytest.approx(log_loss(y, predictions), abs=1e-6)


def test_a_dict_of_single_values_is_one_row(model, clicks):
    np.testing.assert_array_equal(model.predict(clicks.iloc[0].to_dict()), model.predict(clicks[:1]))


def test_saving_keeps_a_files_mode_and_replaces_no_data(model):
    Path("rows.csv").write_text("a,b\n1,2\n")
    with pytest.raises(lacuna.Error, match="looks like a data file"):
        model.save("rows.csv")
    Path("model").touch(mode=0o600)
    model.save("model")
    assert (Path("model").stat().st_mode & 0o777, Path("rows.csv").read_text()) == (0o600, "a,b\n1,2\n")


def test_unknown_values_are_warned_of(model):
    with pytest.warns(lacuna.DataWarning, match='"user"'):
        model.predict({"user": ["new"], "ad": ["a1"], "price": [3.0]})


def test_a_multiclass_model_has_a_column_for_each_class(clicks):
    rows = clicks.assign(kind=clicks.ad.map(lambda ad: "xyz"[int(ad[1:]) % 3]))
    model = lacuna.train(rows, "kind", task="multiclass", epochs=3, verbose=False)
    assert list(np.array(model.classes)[model.predict(rows).argmax(axis=1)]) == list(rows.kind)


def test_embeddings_are_those_that_the_command_exports(model, command):
    model.save("model")
    exported = printed_table(command("export", "model", "--column", "ad"), sep="\t")
    embeddings = model.embeddings("ad")
    assert (embeddings.features, embeddings.values) == (list(exported.feature), list(exported.value))
    np.testing.assert_array_equal(embeddings.vectors, exported.iloc[:, 2:].to_numpy(np.float32))
    assert model.embeddings(table="weights").vectors.shape[1] == 1


def test_it_recommends_as_the_command_does(clicks, command):
    log = clicks[clicks.clicked == 1][["user", "ad"]].head(60)
    log.to_csv("log.csv", index=False)
    model = lacuna.train(log, task="ranking", user="user", item="ad", epochs=3, out="model", verbose=False)
    expected = printed_table(command("recommend", "model", "--top", "3", "--exclude", "log.csv"))
    pd.testing.assert_frame_equal(model.recommend(top=3, exclude=log).to_pandas(), expected, atol=1e-5)
    assert model.recommend("u3", among=["a1", "a2"]).to_pandas().item.sort_values().tolist() == ["a1", "a2"]
    assert model.recommend([]).num_rows == 0
    assert model.similar_items(["a1", "a4"], top=2)["item"].to_pylist() == ["a1", "a1", "a4", "a4"]


def test_further_training_gives_the_model_of_one_longer_run(model, clicks):
    before = model.predict(clicks)
    longer = lacuna.train(clicks, "clicked", model="fm", epochs=10, verbose=False)
    np.testing.assert_array_equal(model.train(clicks, epochs=10, verbose=False).predict(clicks), longer.predict(clicks))
    np.testing.assert_array_equal(model.predict(clicks), before)
    assert "new" in model.train(clicks.assign(user="new"), epochs=1, verbose=False).embeddings("user").values


def test_it_stays_the_same_when_its_file_is_replaced(model, clicks):
    first = lacuna.train(clicks, "clicked", model="fm", epochs=8, out="model", verbose=False)
    lacuna.train(clicks, "clicked", epochs=1, out="model", verbose=False)
    np.testing.assert_array_equal(first.predict(clicks), model.predict(clicks))


@pytest.mark.parametrize(
    "options", [{}, {"shard_tables": True}, {"stream": True, "deltas": True, "checkpoint_every": 3}]
)
def test_every_kind_of_model_is_saved_loaded_and_pickled(options, clicks):
    model = lacuna.train(clicks, "clicked", out="first", verbose=False, **options)
    assert Path("first.delta-1").exists() == ("deltas" in options)
    model.save("second")
    for copy in (lacuna.load("second"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict(clicks), lacuna.load("first").predict(clicks))


def test_a_stream_counts_its_bad_rows_or_stops_at_the_first():
    Path("log.csv").write_text("y,a\n1,p\n,p\n0,q\n")
    assert lacuna.train("log.csv", "y", stream=True, verbose=False).report.bad_rows == 1
    with pytest.raises(lacuna.Error, match=r"log.csv:3: .*max_bad_share"):
        lacuna.train("log.csv", "y", stream=True, max_bad_share=0, verbose=False)


def test_it_loads_a_packed_model_and_refuses_a_damaged_one(model, clicks, command):
    model.save("model")
    command("pack", "model", "--out", "packed")
    np.testing.assert_array_equal(lacuna.load("packed").predict(clicks), model.predict(clicks))
    Path("model").write_bytes(Path("model").read_bytes()[:-9])
    with pytest.raises(lacuna.Error, match="^model: "):
        lacuna.load("model")


def test_the_further_measures_agree_with_their_definitions(clicks):
    model = lacuna.train(clicks, "clicked", model="fm", epochs=2, verbose=False)
    scores, predictions = model.evaluate(clicks), model.predict(clicks)
    assert scores.average_precision == pytest.approx(average_precision_score(clicks.clicked, predictions), abs=1e-4)
    assert scores.calibration == pytest.approx(predictions.mean() / clicks.clicked.mean(), rel=1e-5)
    assert (scores.mean_absolute_error, scores.more_labels) == (None, ())
    model = lacuna.train(clicks, "clicked", task="regression", epochs=2, verbose=False)
    errors = abs(model.predict(clicks) - clicks.clicked)
    assert model.evaluate(clicks).mean_absolute_error == pytest.approx(errors.mean(), rel=1e-5)


def test_a_model_of_ones_own_gives_its_outputs_by_name(clicks, command):
    rows = clicks[["ad", "clicked"]].assign(user=0, site=0, device=np.resize(["phone", "pc", "tv"], len(clicks)))
    rows.to_csv("rows.csv", index=False)
    program = Path(os.environ["LACUNA_BUILD"]) / "tests/with_defaults"
    arguments = [program, "train", "rows.csv", "--cross=false", "--out", "model"]
    subprocess.run(arguments, check=True, env=os.environ | {"OWN_MODEL": "1"})
    model = lacuna.load("model")
    shapes = [(output.name, output.width, sorted(output.classes)) for output in model.outputs]
    assert shapes == [("clicked", 1, []), ("device", 3, ["pc", "phone", "tv"]), ("ad, embedded", 2, [])]
    outputs = model.predict_outputs(rows[["ad"]])
    printed = pd.read_csv(io.StringIO(command("predict", "model", "rows.csv"))).drop(columns="device")
    np.testing.assert_allclose(np.column_stack(list(outputs.values())), printed, rtol=1e-6)
    np.testing.assert_array_equal(model.predict(rows), outputs["clicked"])
    assert list(model.predict_outputs(rows, "device")) == ["device"]
    with pytest.raises(lacuna.OptionError, match="no output 'bought'"):
        model.predict_outputs(rows, ["bought"])
    (device,) = model.evaluate(rows).more_labels
    chances = pd.DataFrame(outputs["device"], columns=model.outputs[1].classes).sort_index(axis=1)
    assert (device.label, device.log_loss) == ("device", pytest.approx(log_loss(rows.device, chances), rel=1e-5))


@pytest.mark.parametrize("kind", [{"model": "fm"}, {"model": "sasrec", "time": "day"}])
def test_a_visitor_is_a_list_or_a_log(kind, command):
    log = pd.DataFrame([(u, (u + day) % 20, day) for u in range(60) for day in range(4)], columns=["u", "i", "day"])
    model = lacuna.train(log, task="ranking", user="u", item="i", dim=8, epochs=3, out="model", verbose=False, **kind)
    visit = pd.DataFrame({"u": "new", "i": [3, 4], "day": [1, 2]})
    visit.to_csv("visit.csv", index=False)
    expected = printed_table(command("recommend", "model", "--history", "visit.csv")).astype({"item": str})
    for users, history in [("new", [3, 4]), ("new", np.array([3.0, 4.0])), (None, visit), (None, ["visit.csv"])]:
        pd.testing.assert_frame_equal(model.recommend(users, history=history).to_pandas(), expected, atol=1e-5)
    best = expected.item.tolist()
    assert not {"3", "4"} & set(best)
    assert model.recommend(history=["3", "4"], exclude=best[:2], top=3)["item"].to_pylist() == best[2:5]
    assert model.recommend(history=[], top=3)["user"].to_pylist() == [""] * 3
    assert model.evaluate({"u": ["new"], "i": [best[0]]}, history=visit).ndcg_at_10 == 1
    with pytest.warns(lacuna.DataWarning, match="misspelt.csv"):
        model.recommend(1, exclude=["misspelt.csv"])
