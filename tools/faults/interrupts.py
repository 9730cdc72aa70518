"""Interrupts deepfm runs that replace the model they resume. Each must save, and go on to an unbroken run's bytes."""

from __future__ import annotations

import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from workload import FaultError, Trial, Workload, run_campaign

EPOCHS = "20"


def prepare(work: Workload) -> Trial:
    start, whole = work.folder / "start", work.folder / "whole"
    work.run(work.train("--model", "deepfm", "--epochs", "1", "--out", start))
    began = time.monotonic()
    work.run(work.train("--resume", start, "--epochs", EPOCHS, "--threads", "2", "--out", whole))
    seconds = time.monotonic() - began

    def trial(chance: random.Random, folder: Path) -> str:
        model = folder / "model"
        shutil.copy(start, model)
        resume = work.train("--resume", model, "--out", model, "--threads", chance.choice("12"))
        # The epochs never end, so that the signal always finds the run training.
        with subprocess.Popen([*resume, "--epochs", "1000000"], stderr=subprocess.PIPE, text=True) as run:
            assert run.stderr is not None
            next(line for line in run.stderr if line.startswith("training for"))
            time.sleep(chance.uniform(0, seconds / 3))
            run.send_signal(chance.choice([signal.SIGTERM, signal.SIGINT]))
            printed = run.stderr.read()
        if run.returncode != os.EX_TEMPFAIL or f"to go on, add --resume {model}" not in printed:
            raise FaultError(f"it did not save, and ended with {run.returncode}: {printed[-300:]}")
        epochs, expected = EPOCHS, whole
        if f"epoch {EPOCHS}:" in printed:
            epochs, expected = str(printed.count("  epoch ") + 3), folder / "whole"
            work.run(work.train("--resume", start, "--epochs", epochs, "--out", expected))
        work.run([*resume, "--epochs", epochs])
        if model.read_bytes() != expected.read_bytes():
            raise FaultError("the resumed model is not the unbroken run's")
        return "saved, and resumed to the same bytes"

    return trial


if __name__ == "__main__":
    sys.exit(run_campaign(__doc__, runs=500, rows=8160, prepare=prepare))
