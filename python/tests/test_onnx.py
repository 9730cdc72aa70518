"""Compares ONNX Runtime with Lacuna, on graphs that the C++ tests export and on models of the command."""

import csv
import io
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument

from lacuna import Error, load, train

BUILD = Path(os.environ.get("LACUNA_BUILD", Path(__file__).parents[2] / "build")).resolve()
TYPES = {"tensor(double)": np.float64, "tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(string)": object}


def session_of(path, **settings):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options, **settings)


def assert_agrees(actual, expected, name=""):
    assert actual.shape == expected.shape, name
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, err_msg=name)


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """The folder into which tests/ops/onnx_test.cc writes its models, feeds and results."""
    folder = tmp_path_factory.mktemp("cases")
    command = [BUILD / "tests/core_test", "--gtest_filter=Onnx.*"]
    subprocess.run(command, check=True, env=os.environ | {"LACUNA_ONNX_CASES": str(folder)})
    return folder


def read_run(path, session):
    lines = [line.split("\t") for line in path.read_text().splitlines()]
    given = {name: values.split() for kind, name, values in lines if kind == "in"}
    feeds = {
        port.name: np.array(given[port.name], TYPES[port.type]).reshape(
            [length if isinstance(length, int) else -1 for length in port.shape]
        )
        for port in session.get_inputs()
    }
    outputs = [(shape.split(), values.split()) for kind, shape, values in lines if kind == "out"]
    return feeds, [np.array(values, float).reshape([int(n) for n in shape]) for shape, values in outputs]


def compare_runs(model, session):
    runs = sorted(model.parent.glob(model.stem + ".*.txt"))
    assert runs
    for run in runs:
        feeds, expected = read_run(run, session)
        for port, actual, wanted in zip(session.get_outputs(), session.run(None, feeds), expected, strict=True):
            assert_agrees(actual, wanted, f"{run.name}: {port.name}")


@pytest.mark.parametrize(
    ("pattern", "least"),
    [("op_*", 85), ("layer_*", 35), ("tables_*", 3), ("external", 1), ("linked", 1), ("hashed", 1)],
)
def test_graphs_agree(cases, pattern, least):
    models = sorted(cases.glob(pattern + ".onnx"))
    assert len(models) >= least
    for model in models:
        onnx.checker.check_model(model, full_check=True)
        compare_runs(model, session_of(model))


def test_random_graphs_agree(cases):
    def draws(model):
        return any(node.op_type in ("Multinomial", "RandomUniformLike") for node in onnx.load(model).graph.node)

    models = [model for model in sorted(cases.glob("random_*.onnx")) if not draws(model)]
    assert len(models) >= 5
    for model in models:
        # With this optimisation, ONNX Runtime 1.24 cannot load (x - 0) * (1 / y), which is a new batch norm of width 1.
        compare_runs(model, session_of(model, disabled_optimizers=["DivMulFusion"]))


def test_a_sampler_draws_from_its_distribution(cases):
    [ids] = session_of(cases / "sampler.onnx").run(None, {"label": np.zeros(50_000, np.float32)})
    np.testing.assert_allclose(np.bincount(ids.ravel()) / ids.size, [1 / 8, 0, 3 / 8, 4 / 8], atol=0.01)


@pytest.mark.parametrize("row", [-1, -2, 20_000, 20_001])
def test_an_id_outside_its_table_fails(cases, row):
    with pytest.raises((Fail, InvalidArgument), match="out of data bounds"):
        session_of(cases / "external.onnx").run(None, {"ids": np.array([row])})


def lacuna(*arguments, ranks=1, check=True):
    launcher = []
    if ranks > 1:
        # The mpirun of the build's own MPI, which need not be the first on the PATH.
        [mpirun] = re.findall("^MPIEXEC_EXECUTABLE:FILEPATH=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.M)
        launcher = [mpirun, "--allow-run-as-root", "--oversubscribe", "-n", str(ranks)]
        launcher += ["--mca", "pml", "ob1", "--mca", "btl_tcp_if_include", "lo"]
    done = subprocess.run([*launcher, BUILD / "bin/lacuna", *arguments], capture_output=True, errors="replace")
    assert not check or done.returncode == 0, done.stderr
    return done


def write_columns(path, columns):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])


def padded(rows, padding):
    width = max(len(row) for row in rows)
    return [row + [padding] * (width - len(row)) for row in rows]


def assert_predicts_as_the_command(data, inputs, model="model"):
    """Gives each input of the exported model from `inputs`, and returns what the command printed about them."""
    summary = lacuna("export", model, "--format", "onnx", "--out", "model.onnx").stdout
    onnx.checker.check_model("model.onnx", full_check=True)
    session = session_of("model.onnx")
    feeds = {port.name: np.array(inputs[port.name], TYPES[port.type]) for port in session.get_inputs()}
    printed = np.array(list(csv.reader(lacuna("predict", model, data).stdout.splitlines()))[1:])
    # A multiclass model prints the likeliest class before the probabilities.
    expected = (printed[:, 0] if printed.shape[1] == 1 else printed[:, 1:]).astype(float)
    assert np.std(expected[np.isfinite(expected)]) > 1e-3
    for rows in (slice(None), slice(1, 2), slice(0)):
        [actual] = session.run(["prediction"], {name: values[rows] for name, values in feeds.items()})
        assert_agrees(actual, expected[rows])
    return summary


def shop(rows, variety):
    """Columns of every kind. A larger variety has values that a smaller one lacks."""
    random = np.random.default_rng(variety)
    site, visits = random.integers(variety, size=rows), random.geometric(0.2 / variety, size=rows)
    price, days = random.normal(size=rows).round(2), random.integers(20 * variety, size=rows)

    def sometimes_missing(values, spelling=""):
        return [spelling if random.random() < 0.1 else str(value) for value in values]

    def lists(letter):
        return ["|".join(f"{letter}{n}" for n in random.integers(variety, size=random.integers(4))) for _ in site]

    signal = site % 2 + price + visits % 3 - 1 + np.log(visits) / 2 + days / 30 - 2 + random.normal(size=rows)
    return {
        "binary": (signal > 2).astype(int),
        "regression": 100 * signal.round(2) + 1000,
        "multiclass": np.array(["low", "mid", "high"])[np.digitize(signal, [1, 2])],
        "site": sometimes_missing(f"é{n}" for n in site),
        "price": sometimes_missing(price),
        "full": price * 2,
        "age": (40 + 8 * price).astype(int),
        "visits": sometimes_missing((f"{n}.0" if n % 2 else n for n in visits), "NA"),
        "day": sometimes_missing(np.datetime64("2024-01-01") + days),
        "tags": lists("t"),
        "words": lists("w"),
    }


@pytest.fixture
def shop_inputs(tmp_path, monkeypatch):
    """Writes train.csv and new.csv, and returns the inputs that stand for new.csv."""
    monkeypatch.chdir(tmp_path)
    write_columns("train.csv", shop(2000, 6))
    new = shop(200, 9)
    new["full"] = ["", "inf", "-inf", *new["full"][3:]]
    new["visits"][:5] = ["", "2.5", "-7", "1e9", "many"]
    write_columns("new.csv", new)
    seconds = [np.datetime64(day, "s").astype(float) if day else np.nan for day in new["day"]]
    columns = {"price": "price", "full": "full", "age": "age", "visits:number": "visits"}
    numbers = {name: pd.to_numeric(new[column], errors="coerce") for name, column in columns.items()}
    lists = {name: padded([cell.split("|") for cell in new[name]], "") for name in ("tags", "words")}
    return new | numbers | lists | {"day:seconds": seconds}


def train_on_shop(task, model, *flags, ranks=1):
    others = ",".join({"binary", "regression", "multiclass"} - {task})
    columns = ["--label", task, "--task", task, "--ignore", others, "--multi", "tags,words"]
    lacuna("train", "train.csv", *columns, "--model", model, "--epochs", "2", "--out", "model", *flags, ranks=ranks)


@pytest.mark.parametrize("model", ["linear", "deep"])
def test_times_sentences_pairs_and_a_long_tail(tmp_path, monkeypatch, model):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)

    def rows(count, days):
        # The last minute of an hour is what a float32 would get wrong.
        seconds = 1.7e9 - 800 + 3600 * random.integers(24 * days, size=count) - random.integers(2, size=count)
        words = [[f"w{n}" for n in random.integers(days, size=random.integers(7))] for _ in seconds]
        user, item = random.integers(2 * days, size=(2, count))
        y = np.exp(seconds // 3600 % 24 / 8 + user % 2 + [len(some) / 3 for some in words] + random.normal(size=count))
        at = [str(time) for time in seconds.astype("datetime64[s]")]
        cells = {"y": y, "at": at, "user": [f"u{n}" for n in user], "item": [f"i{n}" for n in item]}
        cells["text"] = [", ".join(some).upper() for some in words]
        return cells, {"at:seconds": seconds, "text:words": padded(words, "")}

    write_columns("train.csv", rows(2000, 30)[0])
    new, inputs = rows(200, 40)
    new["at"][0], inputs["at:seconds"][0] = "", np.nan
    write_columns("new.csv", new)
    flags = ["--label", "y", "--task", "regression", "--text", "text", "--epochs", "2", "--model", model]
    assert "tweedie" in lacuna("train", "train.csv", *flags, "--out", "model").stderr
    assert re.search(r"at:seconds +float64", assert_predicts_as_the_command("new.csv", new | inputs))


@pytest.mark.parametrize("task", ["binary", "regression", "multiclass"])
@pytest.mark.parametrize("model", ["linear", "fm", "deepfm", "deep"])
def test_raw_columns(shop_inputs, model, task):
    train_on_shop(task, model)
    summary = assert_predicts_as_the_command("new.csv", shop_inputs)
    for part in ("visits:number", "day:seconds", "string[batch, tags.items]", "prediction"):
        assert part in summary
    assert re.search(r"\n  age +float32", summary)


def test_crosses(shop_inputs):
    train_on_shop("binary", "linear", "--cross", "--min-count", "3")
    assert_predicts_as_the_command("new.csv", shop_inputs)


@pytest.mark.parametrize(("precision", "element"), [("bfloat16", "BFLOAT16"), ("int8", "UINT8")])
def test_packed_tables_stay_narrow(shop_inputs, precision, element):
    train_on_shop("binary", "fm")
    lacuna("pack", "model", "--out", "packed", "--precision", precision)
    assert_predicts_as_the_command("new.csv", shop_inputs, "packed")
    [factors] = [tensor for tensor in onnx.load("model.onnx").graph.initializer if tensor.name == "/factors"]
    assert onnx.TensorProto.DataType.Name(factors.data_type) == element


def test_a_folder_of_shards(shop_inputs):
    train_on_shop("binary", "fm", "--shard-tables", ranks=2)
    assert Path("model").is_dir()
    assert_predicts_as_the_command("new.csv", shop_inputs)


@pytest.mark.parametrize(
    ("suffix", "model", "first"), [("svm", "fm", 0), ("svm", "linear", 2**63), ("ffm", "deepfm", 0)]
)
def test_sparse_features(tmp_path, monkeypatch, suffix, model, first):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    for name, variety in (("train", 3), ("new", 4)):
        rows = [random.permutation(10 * variety)[: random.integers(1, 6)].tolist() for _ in range(400)]
        values = [[round(random.normal() * (50 if n % 4 == 0 else 1), 2) for n in row] for row in rows]
        for own in values[::7]:
            own[0] = np.nan
        with open(f"{name}.{suffix}", "w") as file:
            for row, own in zip(rows, values, strict=True):
                fields = [f"{n // 10}:" if suffix == "ffm" else "" for n in row]
                features = [f"{field}{first + n}:{value}" for field, n, value in zip(fields, row, own, strict=True)]
                print(int(sum(own) > 0), *features, file=file)
    lacuna("train", f"train.{suffix}", "--model", model, "--epochs", "2", "--out", "model")
    indices = padded([[str(first + n) for n in row] for row in rows], "") if first else padded(rows, -1)
    inputs = {"indices": indices, "values": padded(values, 0), "fields": np.array(padded(rows, -1)) // 10}
    assert ("fields" in assert_predicts_as_the_command(f"new.{suffix}", inputs)) == (suffix == "ffm")


def test_names_in_latin_1_are_escaped_and_values_are_refused(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    rows = "y,prénom,goûts\n" + "payé,ann,a|b\nannulé,bo,b\n" * 50
    train = ("train", "train.csv", "--label", "y", "--multi", os.fsdecode(b"go\xfbts"), "--out", "model")
    Path("train.csv").write_text(rows, encoding="latin-1")
    lacuna(*train)
    inputs = {"pr%E9nom": ["ann", "bo"] * 50, "go%FBts": [["a", "b"], ["b", ""]] * 50}
    assert "%E9" in assert_predicts_as_the_command("train.csv", inputs)
    assert "%E9" in onnx.load("model.onnx").graph.output[0].doc_string

    Path("train.csv").write_text(rows + "payé,zoé,a\n", encoding="latin-1")
    lacuna(*train)
    done = lacuna("export", "model", "--format", "onnx", "--out", "model.onnx", check=False)
    assert done.returncode == 1
    assert 'column "pr%E9nom" cannot be exported to ONNX, because its value "zo%E9" is not UTF-8' in done.stderr


def test_ranking(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    users = random.integers(50, size=1000)
    write_columns("log.csv", {"user": users, "item": [f"i{n}" for n in users % 5 * 8 + random.integers(8, size=1000)]})
    write_columns("items.csv", {"item": [f"i{n}" for n in range(42)], "genre": [f"g{n // 8}" for n in range(42)]})
    flags = ["--task", "ranking", "--user", "user", "--item", "item", "--item-features", "items.csv"]
    lacuna("train", "log.csv", *flags, "--epochs", "3", "--out", "model")
    pairs = {"user": ["1", "7.0", "new", "", "3", "4", "9"], "item": ["i8", "i17", "i2", "i3", "new", "", "i41"]}
    write_columns("pairs.csv", pairs)
    assert_predicts_as_the_command("pairs.csv", pairs)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--format", "onnx"], "needs --out"),
        (["--out", "x"], "--out is for --format onnx"),
        (["--format", "onnx", "--out", "x", "--column", "site"], "whole model"),
        (["--format", "onnx", "--out", "./model"], "is the model itself"),
        (["--format", "onnx", "--out", "new.csv"], "looks like a data file"),
    ],
)
def test_bad_flags_are_refused(shop_inputs, flags, message):
    train_on_shop("binary", "linear")
    done = lacuna("export", "model", *flags, check=False)
    assert done.returncode == 2
    assert message in done.stderr


def test_the_package_exports_a_model_whose_file_is_gone(clicks):
    rows = clicks[["user", "ad"]]
    model = train(rows, clicks.clicked, model="fm", epochs=2, verbose=False)
    assert "user" in model.export_onnx(Path("model.onnx"))
    onnx.checker.check_model("model.onnx")
    assert_agrees(session_of("model.onnx").run(None, rows.to_dict("list"))[0], model.predict(rows))
    rows.to_csv("rows.csv")
    with pytest.raises(Error, match="rows.csv"):
        model.export_onnx("rows.csv")


def test_a_network_is_served_alike_by_the_command_python_and_onnx_runtime(shop_inputs):
    for name in ("train.csv", "new.csv"):
        rows = pd.read_csv(name, dtype=str, keep_default_na=False).drop(columns="multiclass")
        rows.rename(columns={"binary": "y", "regression": "duration"}).to_csv(name, index=False)
    subprocess.run([BUILD / "examples/experts", "train", "train.csv", "--epochs", "2", "--out", "model"], check=True)
    printed = pd.read_csv(io.StringIO(lacuna("predict", "model", "new.csv").stdout))
    model = load("model")
    model.export_onnx("model.onnx")
    session = session_of("model.onnx")
    feeds = {port.name: np.array(shop_inputs[port.name], TYPES[port.type]) for port in session.get_inputs()}
    exported = dict(zip(["y", "duration"], session.run(["prediction", "duration"], feeds), strict=True))
    for name, values in model.predict_outputs(pd.read_csv("new.csv", dtype=str, keep_default_na=False)).items():
        assert printed[name].std() > 0.01
        assert_agrees(values, printed[name].to_numpy(), name)
        assert_agrees(exported[name], printed[name].to_numpy(), name)


def test_a_networks_numbers_are_scaled_as_the_command_scales_them(shop_inputs):
    columns = ["--label", "binary", "--ignore", "regression,multiclass,full", "--epochs", "1", "--out", "model"]
    subprocess.run([BUILD / "examples/dlrm", "train", "train.csv", *columns], check=True)
    assert_predicts_as_the_command("new.csv", shop_inputs)


def test_sequences_and_their_parallel_lists_are_exported():
    model = load(Path(__file__).parents[2] / "tests/models/fixtures/sequences.safetensors")
    rows = {
        "user": ["ann", "bo", "bo"],
        "seen": [["c", "a", "new", "b"], [], ["a", "", "c"]],
        "stars": [[9, 1.5, None, 4], [], [1, 2, 3]],
        "at": [[1700000000, 1700000001, 1700000003, 1700000007], [], [5, 8, 6]],
        "shop": [["x", "x", "y", "x"], [], ["y", "x", ""]],
    }
    model.export_onnx("model.onnx")

    def padded(lists, filler):
        return [[filler if item is None else item for item in own] + [filler] * (4 - len(own)) for own in lists]

    feeds = {name: np.array(padded(rows[name], ""), object) for name in ("seen", "shop")}
    feeds["user"] = np.array(rows["user"], object)
    feeds["stars"] = np.array(padded(rows["stars"], np.nan), np.float32)
    feeds["at:ages"] = np.array(padded([[7, 6, 4, 0], [], [3, 0, 2]], np.nan), np.float32)
    names = ["length", "sums", "last", "rows"]
    exported = session_of("model.onnx").run(["prediction", *names], feeds)
    outputs = model.predict_outputs(rows)
    assert outputs["sums"].tolist() == [[5.5, 10], [0, 0], [6, 5]]
    for name, values in zip(["y", *names], exported, strict=True):
        assert_agrees(values, outputs[name], name)


def test_sasrec_is_exported_with_its_users_vectors():
    model = load(Path(__file__).parents[2] / "tests/models/fixtures/sasrec.safetensors")
    model.export_onnx("model.onnx")
    rows = {"reader": ["r5", "r5", "r9"], "book": ["1", "9", "9"]}
    assert_agrees(session_of("model.onnx").run(None, rows)[0], model.predict(rows))
