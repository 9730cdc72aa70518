"""The files of a model. They are held open, so the model stays the same whatever later happens at its path."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path

from . import _core
from ._errors import Error


class ModelFiles:
    def __init__(self, path: str, is_temporary: bool = False) -> None:
        self.file = _core.ModelFile(path)
        if is_temporary:
            # NFS keeps a removed file, and so its folder, until the file is closed.
            weakref.finalize(self.file, shutil.rmtree, os.path.dirname(path), ignore_errors=True)

    def export_onnx(self, out: str) -> str:
        program = Path(_core.__file__).with_name("export_onnx")
        if not program.exists():
            raise Error("this lacuna was built without ONNX; install the ONNX and protobuf headers, and build it again")
        with temporary_path() as path:
            self.file.save(path)
            done = subprocess.run([program, path, out], capture_output=True, errors="backslashreplace", check=False)
        if done.returncode != 0:
            cause = done.stderr.replace(path, "the model") or f"the export ended with status {done.returncode}"
            raise Error(_core.with_keywords(cause))
        return done.stdout

    def __getstate__(self) -> dict[str, bytes]:
        """The bytes of each file, under what follows the model's path in that file's name."""
        with temporary_path() as path:
            self.file.save(path)
            files = (file for file in Path(path).parent.rglob("*") if file.is_file())
            return {str(file).removeprefix(path): file.read_bytes() for file in files}

    def __setstate__(self, contents: dict[str, bytes]) -> None:
        with temporary_path() as path:
            for ending, data in contents.items():
                os.makedirs(os.path.dirname(path + ending), exist_ok=True)
                Path(path + ending).write_bytes(data)
            ModelFiles.__init__(self, path, is_temporary=True)


@contextlib.contextmanager
def temporary_path() -> Iterator[str]:
    # A TemporaryDirectory would also be removed by a forked child, at its exit.
    folder = tempfile.mkdtemp(prefix="lacuna-")
    try:
        yield f"{folder}/model"
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def path_of_all_ranks(world: _core.World) -> Iterator[str]:
    """A temporary path that is the same on every rank. It stays until all have left the block."""
    folder = os.path.join(tempfile.gettempdir(), f"lacuna-{int(world.broadcast(secrets.randbits(52))):x}")
    os.makedirs(folder, mode=0o700, exist_ok=True)
    try:
        yield f"{folder}/model"
        world.barrier()
    finally:
        shutil.rmtree(folder, ignore_errors=True)
