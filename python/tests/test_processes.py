"""Threads, exits, forks, signals, terminals and mpirun, and the README's program."""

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


SERVER = """
import multiprocessing, os, signal, sys, threading, time
import lacuna, numpy as np
rows = {"x": np.arange(3000) % 97, "z": np.arange(3000) % 101, "y": np.arange(3000) % 2}
train = lambda **more: lacuna.train(rows, "y", model="fm", batch_size=1000, threads=4, verbose=False, **more)
model = train(epochs=1, out="model")
ranking = lacuna.train(rows, task="ranking", user="x", item="z", dim=2, epochs=1, verbose=False)
calls = [
    lambda: model.predict(rows, threads=4).tolist(),
    lambda: model.evaluate(rows, threads=4).auc,
    lambda: ranking.recommend(top=2, threads=4).to_pydict(),
    lambda: lacuna.load("model").embeddings("x").vectors.tolist(),
    lambda: train(epochs=1).predict(rows).tolist(),
]
expected = [call() for call in calls]

def keep_checking(call, result):
    while call() == result:
        pass
    os.abort()

def start(target, *arguments, **keywords):
    threading.Thread(target=target, args=arguments, kwargs=keywords, daemon=True).start()
"""
BUSY = "for pair in zip(calls, expected):\n    start(keep_checking, *pair)\n"


def test_an_exit_stops_the_calls_of_daemon_threads(tmp_path):
    (tmp_path / "temporary").mkdir()
    program = """
start(train, epochs=10**9)
start(train, epochs=10**9, out="endless", checkpoint_every=1)
while not os.path.exists("endless"):
    time.sleep(0.01)
print("the end")
"""
    environment = os.environ | {"TMPDIR": str(tmp_path / "temporary")}
    done = run_python(SERVER + BUSY + program, capture_output=True, env=environment)
    assert (done.stdout, done.stderr) == ("the end\n", "")
    assert os.listdir("temporary") == []
    assert lacuna.load("endless").columns == ["x", "z"]


def test_an_exit_leaves_behind_a_call_that_waits_for_a_pipe():
    program = """
class Late:
    def __del__(self, close=os.close, sleep=time.sleep):
        close(self.pipe)
        sleep(0.5)

for name in ("silent", "late"):
    os.mkfifo(name)
    start(model.predict, name)
silent = os.open("silent", os.O_WRONLY)
# This pipe ends while Python is being torn down.
sys.late = Late()
sys.late.pipe = os.open("late", os.O_WRONLY)
lacuna._exit.PATIENCE_SECONDS = 0.1
"""
    assert run_python(SERVER + program, capture_output=True).stderr == ""


FORKS = """
def check():
    signal.alarm(60)
    assert [call() for call in calls] == expected

for _ in range(3):
    calls[0]()
    child = multiprocessing.get_context("fork").Process(target=check)
    child.start()
    child.join()
    assert child.exitcode == 0
    calls[0]()
    # A worker of gunicorn ends so, and runs the exit handlers.
    if os.fork() == 0:
        sys.exit(check())
    assert os.wait()[1] == 0
check()
"""


@pytest.mark.parametrize("meanwhile", ["", BUSY], ids=["after calls", "during calls"])
def test_a_forked_child_and_its_parent_both_go_on(meanwhile):
    assert "Traceback" not in run_python(SERVER + meanwhile + FORKS, capture_output=True).stderr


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
