"""The files of a model. They are held open, so the model stays the same whatever later happens at its path."""

from __future__ import annotations

import contextlib
import glob
import itertools
import os
import secrets
import shutil
import tempfile
import weakref
from collections.abc import Iterator

from . import _core
from ._errors import Error

MANIFEST = "/manifest.safetensors"


def endings_at(path: str) -> list[str]:
    """What follows `path` in each file's name. A folder's manifest comes last, and a file's deltas follow it."""
    if os.path.isdir(path):
        return [f"/{name}" for name in sorted(glob.glob("shard-*.safetensors", root_dir=path))] + [MANIFEST]
    deltas = (f".delta-{number}" for number in itertools.count(1))
    return ["", *itertools.takewhile(lambda ending: os.path.exists(path + ending), deltas)]


def may_be_replaced(path: str) -> bool:
    """True for an empty file, or for a safetensors file, in which a JSON header follows 8 bytes of length."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(9)[7:] == b"\0{" or file.tell() == 0


class ModelFiles:
    def __init__(self, path: str) -> None:
        self._path = os.path.realpath(path)
        self._descriptors: dict[str, int] = {}
        for ending in endings_at(self._path):
            self._descriptors[ending] = os.open(self._path + ending, os.O_RDONLY)
            weakref.finalize(self, os.close, self._descriptors[ending])

    def _held(self, ending: str) -> str:
        return f"/proc/self/fd/{self._descriptors[ending]}"

    def _are_at(self, path: str) -> bool:
        return endings_at(path) == list(self._descriptors) and all(
            os.path.exists(path + ending) and os.path.samefile(path + ending, self._held(ending))
            for ending in self._descriptors
        )

    def save(self, path: str) -> None:
        """Each file is replaced whole, and a folder's manifest last."""
        path = os.path.realpath(path)
        if self._are_at(path):
            return
        if MANIFEST in self._descriptors:
            os.makedirs(path, exist_ok=True)
        elif os.path.exists(path) and not may_be_replaced(path):
            raise Error(f"{path}: it is not a model file, so it is not replaced")
        outdated = set(endings_at(path)) - set(self._descriptors)
        for ending in self._descriptors:
            with tempfile.TemporaryDirectory(prefix=".lacuna-", dir=os.path.dirname(path + ending)) as folder:
                with open(shutil.copyfile(self._held(ending), f"{folder}/file"), "rb") as copy:
                    os.fsync(copy.fileno())
                if os.path.exists(path + ending):
                    shutil.copymode(path + ending, copy.name)
                os.replace(copy.name, path + ending)
        for ending in outdated:
            os.remove(path + ending)

    @contextlib.contextmanager
    def at_a_path(self) -> Iterator[str]:
        """Yields the model's own path or, if the files are no longer there, that of a copy."""
        if self._are_at(self._path):
            yield self._path
            return
        with temporary_path() as path:
            self.save(path)
            yield path

    def __getstate__(self) -> dict[str, bytes]:
        def bytes_of(ending: str) -> bytes:
            with open(self._held(ending), "rb") as file:
                return file.read()

        return {ending: bytes_of(ending) for ending in self._descriptors}

    def __setstate__(self, contents: dict[str, bytes]) -> None:
        with temporary_path() as path:
            for ending, data in contents.items():
                os.makedirs(os.path.dirname(path + ending), exist_ok=True)
                with open(path + ending, "wb") as file:
                    file.write(data)
            ModelFiles.__init__(self, path)


@contextlib.contextmanager
def temporary_path() -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="lacuna-") as folder:
        yield f"{folder}/model"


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
