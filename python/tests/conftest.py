"""Generated rows, and the command that is built beside the package."""

import os
import subprocess

import numpy as np
import pandas as pd
import pytest


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def clicks():
    """Users like the ads of their own parity, and cheap ones."""
    random = np.random.default_rng(1)
    user, ad = random.integers(20, size=2000), random.integers(10, size=2000)
    price = random.integers(1, 900, size=2000) / 8
    odds = np.where((user + ad) % 2 == 0, 2.5, -2.5) - (price - 56) / 40
    return pd.DataFrame(
        {
            "user": [f"u{number}" for number in user],
            "ad": [f"a{number}" for number in ad],
            "price": np.where(random.random(2000) < 0.05, np.nan, price),
            "clicked": (random.logistic(size=2000) < odds).astype(int),
        }
    )


@pytest.fixture(scope="session")
def command():
    """Runs the lacuna command, and returns what it printed."""

    def run(*arguments):
        done = subprocess.run([os.environ["LACUNA_COMMAND"], *arguments], capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
