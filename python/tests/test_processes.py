"""Threads, signals, terminals and mpirun, and the README's program."""

import os
import pty
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import lacuna

ENDLESS = {"epochs": 10**9, "batch_size": 8}


def run_python(program, *launcher, **options):
    Path("program.py").write_text(program)
    return subprocess.run([*launcher, sys.executable, "program.py"], text=True, timeout=100, check=True, **options)


def interrupt_once(condition):
    """The thread can only run while the library has let go of the GIL."""

    def wait_and_interrupt():
        while not condition():
            threading.Event().wait(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    # A job in the background of a shell starts with the signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=wait_and_interrupt, daemon=True).start()


def test_ctrl_c_stops_training_and_keeps_what_was_learnt(clicks):
    interrupt_once(Path("model").exists)
    with pytest.raises(KeyboardInterrupt):
        lacuna.train(clicks, "clicked", out="model", checkpoint_every=500, verbose=False, **ENDLESS)
    assert lacuna.load("model").evaluate(clicks).auc > 0.55


def test_ctrl_c_stops_a_reading_that_has_no_end():
    with subprocess.Popen(["sh", "-c", "echo a,b; yes 'x,0\ny,1'"], stdout=subprocess.PIPE) as rows:
        written = Path(f"/proc/{os.getpid()}/io")
        start = int(written.read_text().split()[1])
        interrupt_once(lambda: int(written.read_text().split()[1]) > start + 5_000_000)
        with pytest.raises(KeyboardInterrupt):
            lacuna.train(f"/dev/fd/{rows.stdout.fileno()}", "b", verbose=False)
        rows.stdout.close()


SLOW_RUN = """
import signal, lacuna
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 1)
try:
    lacuna.train({"a": ["x", "y"] * 50000, "b": [0, 1] * 50000}, "b", epochs=10**9, batch_size=1)
except KeyboardInterrupt:
    pass
"""
BAR = r"\r  epoch \d+ \[#* *\] +\d+%  loss"


def test_a_terminal_and_a_notebook_get_a_bar():
    reader, terminal = pty.openpty()
    run_python(SLOW_RUN, stderr=terminal)
    assert re.search(BAR, os.read(reader, 1 << 16).decode())
    os.close(reader)
    os.close(terminal)
    with open("notebook", "w") as cell:
        run_python("import sys; sys.modules['ipykernel'] = sys\n" + SLOW_RUN, stdout=cell)
    assert re.search(BAR, Path("notebook").read_bytes().decode())


ON_RANKS = """
import numpy as np, pandas as pd, lacuna
rows = pd.read_csv("clicks.csv")
for name, sharded in [("replicated", False), ("sharded", True)]:
    model = lacuna.train(rows, "clicked", model="fm", hash_rows=40000, epochs=2, shard_tables=sharded)
    np.save(f"{name}-{lacuna.launched_rank()}", model.predict(rows[model.columns]))
"""


def test_ranks_train_one_model_and_each_gets_it(clicks):
    clicks.to_csv("clicks.csv", index=False)
    mpirun = [
        "mpirun",
        "--allow-run-as-root",
        "--oversubscribe",
        "--mca",
        "pml",
        "ob1",
        "--mca",
        "btl",
        "self,sm",
        "-np",
        "2",
    ]
    assert run_python(ON_RANKS, *mpirun, capture_output=True).stderr.count("2 ranks share each batch") == 2
    alone = lacuna.train(clicks, "clicked", model="fm", hash_rows=40000, epochs=2, verbose=False)
    for name in ("replicated-0", "replicated-1", "sharded-0", "sharded-1"):
        np.testing.assert_allclose(np.load(f"{name}.npy"), alone.predict(clicks[alone.columns]), atol=1e-4)


def test_the_readmes_program(clicks):
    clicks.to_parquet("clicks.parquet")
    program = re.search(r"```python\n(.*?)```", (Path(__file__).parents[2] / "README.md").read_text(), re.DOTALL)[1]
    assert len(program.splitlines()) == 5
    assert "AUC" in run_python(program, capture_output=True).stdout
    assert lacuna.load("model.safetensors").evaluate(clicks).auc > 0.85
