"""ONNX Runtime as a peer of serve.py. It runs the file of `lacuna export`, which encodes the raw columns itself."""

import subprocess
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import onnxruntime


class Peer:
    name, encoded_as = "ONNX Runtime", "columns"
    context = nullcontext

    def __init__(self, programs: Path, path: Path, lines: list[str]) -> None:
        exported = path.with_suffix(".onnx")
        command: list[str | Path] = [programs / "lacuna", "export", path, "--format", "onnx", "--out", exported]
        subprocess.run(command, check=True, capture_output=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(exported, options)
        # Without a header, a column's name is its position, as in "2" and "2:number".
        inputs = self.session.get_inputs()
        self.ports = [(port.name, int(port.name.partition(":")[0]) - 1, "string" in port.type) for port in inputs]

    def encode(self, text: str) -> dict[str, np.ndarray]:
        columns = list(zip(*(line.split("\t") for line in text.splitlines()), strict=True))
        return {
            name: np.array(columns[at], object) if is_text else np.array([c or "nan" for c in columns[at]], np.float32)
            for name, at, is_text in self.ports
        }

    def run(self, columns: dict[str, np.ndarray]) -> np.ndarray:
        return self.session.run(None, columns)[0]
