"""A folder of results: one checksummed JSON file for each trial."""

import os
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from pdebench_c2b.bench.records import Data, Diagnostics, Result, Trial, diagnostics_name
from pdebench_c2b.errors import BenchError, check_format_version
from pdebench_c2b.files import replacing, writing

FORMAT_VERSION = 1

Record = TypeVar("Record", Result, Diagnostics)


class _Envelope(msgspec.Struct, gc=False):
    format_version: int
    crc32: int = 0
    content: msgspec.Raw = msgspec.Raw(b"null")


@dataclass(frozen=True)
class Store:
    folder: Path

    def results(self) -> list[Result]:
        return [_read(path, Result) for path in self._files("trials")]

    def result(self, trial: Trial) -> Result | None:
        path = self._path("trials", trial.name)
        return _read(path, Result) if path.exists() else None

    def diagnostics(self, data: Data) -> Diagnostics | None:
        path = self._path("datasets", diagnostics_name(data))
        return _read(path, Diagnostics) if path.exists() else None

    def save(self, record: Result | Diagnostics) -> None:
        is_result = isinstance(record, Result)
        path = self._path("trials" if is_result else "datasets", _name_of(record))
        content = msgspec.json.encode(record)
        envelope = _Envelope(FORMAT_VERSION, zlib.crc32(content), msgspec.Raw(content))
        with replacing(path) as temporary:
            temporary.write_bytes(msgspec.json.encode(envelope))

    def require_writable(self) -> None:
        """Find out before the first fit, not after it."""
        import tempfile

        with writing(self.folder):
            (self.folder / "trials").mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.folder / "trials").close()

    def _path(self, kind: str, name: str) -> Path:
        return self.folder / kind / f"{name}.json"

    def _files(self, kind: str) -> list[Path]:
        folder = self.folder / kind
        names = os.listdir(folder) if folder.is_dir() else []  # noqa: PTH208 - thrice as fast as glob
        return [folder / name for name in sorted(names) if name.endswith(".json") and name[0] != "."]


def _name_of(record: Result | Diagnostics) -> str:
    return record.trial.name if isinstance(record, Result) else record.name


def _read(path: Path, kind: type[Record]) -> Record:
    try:
        envelope = msgspec.json.decode(path.read_bytes(), type=_Envelope)
        check_format_version(path, envelope.format_version, FORMAT_VERSION)
        if zlib.crc32(envelope.content) != envelope.crc32 or envelope.format_version < 1:
            raise msgspec.DecodeError("its content does not match its checksum")
        return msgspec.json.decode(envelope.content, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BenchError(f"{path} is damaged ({error}); delete it, and run again to recompute it.") from error
