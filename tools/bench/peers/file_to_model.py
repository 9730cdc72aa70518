"""Times `lacuna train` from a generated log to the end of its first epoch, against one pass of Vowpal Wabbit."""

import argparse
import re
import subprocess
import tempfile
import threading
from pathlib import Path
from statistics import median
from time import perf_counter, sleep

from compare import ratios

COLUMNS = 39


def convert(log: Path, converted: Path) -> None:
    """Writes the rows in Vowpal Wabbit's format, with every cell a category."""
    prefixes = [f"{column:x}_" for column in range(COLUMNS)]
    with log.open() as rows, converted.open("w") as out:
        for row in rows:
            label, *cells = row.rstrip("\n").split("\t")
            features = " ".join(prefix + cell for prefix, cell in zip(prefixes, cells, strict=True) if cell)
            out.write(f"{1 if label == '1' else -1} | {features}\n")


def run_lacuna(command: list[str]) -> tuple[float, float, float]:
    """The seconds until the first epoch is over and until the model is saved, and the most MiB of heap."""
    began = perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    heaps = [0]

    def watch() -> None:
        while found := re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            heaps.append(int(found[1]))
            sleep(0.02)

    watcher = threading.Thread(target=watch)
    watcher.start()
    first_epoch = [perf_counter() - began for line in process.stderr or [] if line.startswith("  epoch 1:")]
    whole = perf_counter() - began
    watcher.join()
    if process.wait() != 0:
        raise subprocess.CalledProcessError(process.returncode, command)
    return first_epoch[0], whole, max(heaps) / 1024


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("bin", type=Path, help="the folder that has lacuna and lacuna-click-log")
    flags.add_argument("vowpal", help="a Python that has vowpalwabbit")
    flags.add_argument("--rows", default="1000000")
    flags.add_argument("--rounds", type=int, default=3)
    given = flags.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        log, converted, model = (Path(folder) / name for name in ("log.tsv", "log.vw", "model"))
        with log.open("w") as out:
            subprocess.run([given.bin / "lacuna-click-log", "--criteo", given.rows], stdout=out, check=True)
        convert(log, converted)
        train = [str(given.bin / "lacuna"), "train", str(log), "--no-header", "--label", "1", "--epochs", "1"]
        vowpal = [given.vowpal, "-m", "vowpalwabbit", "-d", str(converted), "--loss_function", "logistic", "-b", "22"]
        modes = {"Vocabulary": [], "`--hash-rows 4194304`": ["--hash-rows", str(2**22)]}
        peer = []
        runs: dict[str, list[tuple[float, float, float]]] = {mode: [] for mode in modes}
        for _ in range(given.rounds):
            began = perf_counter()
            subprocess.run(vowpal, check=True, capture_output=True)
            peer.append(perf_counter() - began)
            for mode, more in modes.items():
                runs[mode].append(run_lacuna([*train, "--out", str(model), *more]))
    for mode, measured in runs.items():
        epoch, whole, heap = map(median, zip(*measured, strict=True))
        ratio = ratios(peer, [run[0] for run in measured])
        print(f"| {given.rows} | {mode} | {median(peer):.1f} | {epoch:.1f} | {ratio} | {whole:.1f} | {heap:.0f} |")


if __name__ == "__main__":
    main()
