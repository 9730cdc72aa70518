"""Programs that were written against a release, on the files that it saved, print what they printed with it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = sorted((Path(__file__).parents[2] / "tests/compatibility").glob("*/package.py"))


def number_or_text(word):
    try:
        return float(word)
    except ValueError:
        return word


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.parent.name)
def test_a_released_program_prints_the_same(program, monkeypatch):
    for files in ("data", "stored"):
        shutil.copytree(program.parent / files, files)
    # The command of the ordinary build exports ONNX.
    monkeypatch.setenv("PATH", f"{os.environ['LACUNA_BUILD']}/bin", prepend=os.pathsep)
    printed = subprocess.run([sys.executable, program], stdout=subprocess.PIPE, text=True, check=True).stdout
    recorded = (program.parent / "printed/package.txt").read_text()
    actual, expected = ([number_or_text(word) for word in text.split()] for text in (printed, recorded))
    assert actual == pytest.approx(expected, rel=1e-4, abs=1e-4)
