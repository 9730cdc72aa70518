"""A Model's files: replacing them, and what other processes do to them."""

import gc
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import lacuna

CHAIN = {"stream": True, "deltas": True, "checkpoint_every": 3}
KINDS = [CHAIN, {}, CHAIN | {"checkpoint_every": 5}, {"shard_tables": True}, CHAIN, {}]


def test_any_kind_of_model_replaces_any_other(clicks):
    for number, options in enumerate(KINDS):
        model = lacuna.train(clicks, "clicked", out=f"model-{number}", verbose=False, **options)
        model.save("served")
        np.testing.assert_array_equal(lacuna.load("served").predict(clicks), model.predict(clicks))
    assert [path.name for path in Path().glob("served*")] == ["served"]


def test_a_chain_that_has_been_replaced_still_trains_and_pickles(clicks):
    model = lacuna.train(clicks, "clicked", out="model", verbose=False, **CHAIN)
    expected = lacuna.load("model").predict(clicks)
    lacuna.train(clicks, "clicked", out="model", epochs=1, verbose=False)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(clicks), expected)
    assert model.train(clicks[::-1], verbose=False).report.steps == 2 * model.report.steps


def test_a_file_that_is_overwritten_in_place_gives_an_error_and_no_other_answers(clicks):
    model = lacuna.train(clicks, "clicked", out="model", epochs=1, verbose=False)
    lacuna.train(clicks, "clicked", out="other", epochs=2, verbose=False)
    shutil.copyfile("other", "model")
    for use in (lambda: model.predict(clicks), model.embeddings, lambda: model.save("copy")):
        with pytest.raises(lacuna.Error, match="^model: "):
            use()


def test_a_forked_server_outlives_a_copy_over_its_packed_model(clicks, command):
    clicks.to_csv("clicks.csv", index=False)
    command("train", "clicks.csv", "--label", "clicked", "--epochs", "1", "--out", "model")
    command("pack", "model", "--out", "packed")
    os.chmod("packed", 0o644)
    program = """
import os, lacuna
model = lacuna.load("packed")
if os.fork() != 0:
    raise SystemExit(os.waitstatus_to_exitcode(os.wait()[1]))
before = model.predict("clicks.csv", threads=1)
os.system(": > packed")
os._exit(int((model.predict("clicks.csv", threads=1) != before).any()))
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=100)


def test_a_temporary_folder_that_cannot_go_while_its_file_is_open_goes_later(clicks, monkeypatch):
    pickled = pickle.dumps(lacuna.train(clicks, "clicked", epochs=1, verbose=False))
    folder = Path("temporary").resolve()
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))

    def unlink_as_nfs_does(name, *, dir_fd=None, unlink=os.unlink):
        file = os.stat(name, dir_fd=dir_fd)
        held = [path.stat() for path in Path("/proc/self/fd").iterdir() if path.exists()]
        if not any(os.path.samestat(file, other) for other in held):
            unlink(name, dir_fd=dir_fd)

    monkeypatch.setattr(os, "unlink", unlink_as_nfs_does)
    model = pickle.loads(pickled)
    assert len(model.predict(clicks)) == len(clicks)
    del model
    gc.collect()
    assert list(folder.iterdir()) == []


def test_one_task_of_mpirun_trains_in_one_script_after_another():
    Path("train.py").write_text("import lacuna; lacuna.train({'a': ['x', 'y'], 'b': [0, 1]}, 'b', epochs=1)")
    twice = f"'{sys.executable}' train.py && '{sys.executable}' train.py"
    # MPI cannot start with this setting, so the test does not depend on which versions start twice.
    mpirun = ["mpirun", "--allow-run-as-root", "-np", "1", "env", "OMPI_MCA_pml=absent"]
    subprocess.run([*mpirun, "sh", "-c", twice], check=True, timeout=100)


@pytest.mark.parametrize("precision", [None, "int8"])
def test_a_model_is_packed_as_the_command_packs_it(precision, clicks, command):
    model = lacuna.train(clicks, "clicked", model="fm", epochs=1, verbose=False)
    model.pack(Path("packed"), precision=precision)
    model.save("model")
    command("pack", "model", "--out", "expected", *(["--precision", precision] if precision else []))
    assert Path("packed").read_bytes() == Path("expected").read_bytes()
    with pytest.raises(lacuna.OptionError, match='precision="int4" is not one of float32, bfloat16, int8'):
        model.pack("other", precision="int4")


def test_a_model_follows_a_run_by_its_deltas(clicks):
    lacuna.train(clicks[:1000], "clicked", out="model", stream=True, verbose=False)
    served = lacuna.load("model")
    before = served.predict(clicks)
    assert not os.path.exists(served.next_delta())
    trained = lacuna.train(clicks[1000:], resume="model", out="model", verbose=False, **CHAIN)
    with pytest.raises(lacuna.Error, match="delta"):
        served.apply_delta("model.delta-2")
    served.save("copy")
    np.testing.assert_array_equal(served.predict(clicks), before)
    while os.path.exists(path := served.next_delta()):
        served.apply_delta(path)
    np.testing.assert_array_equal(served.predict(clicks), trained.predict(clicks))
    assert not np.array_equal(served.predict(clicks), before)
    for stale in (lambda: served.save("copy"), lambda: served.pack("packed"), lambda: pickle.dumps(served)):
        with pytest.raises(lacuna.Error, match="load it again"):
            stale()
