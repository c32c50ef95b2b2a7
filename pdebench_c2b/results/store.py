"""A folder of results: one checksummed JSON file for each trial."""

import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from pdebench_c2b.core.errors import BenchError, check_format_version
from pdebench_c2b.results.records import (
    DatasetRecord,
    Diagnostics,
    Examples,
    Keep,
    Kept,
    Result,
    Trial,
    diagnostics_name,
)
from pdebench_c2b.runtime.files import file_stem, replacing

FORMAT_VERSION = 2
_FOLDERS: dict[type, str] = {Result: "trials", Examples: "examples", Diagnostics: "datasets"}
_SUFFIXES: dict[Keep, str] = {"predictions": ".nc", "models": ".safetensors"}

Record = TypeVar("Record", Result, Examples, Diagnostics)


class _Envelope(msgspec.Struct, gc=False):
    format_version: int
    crc32: int = 0
    content: msgspec.Raw = msgspec.Raw(b"null")


@dataclass(frozen=True)
class Store:
    """A results folder. Each record is written whole or not at all, and a damaged one is refused."""

    folder: Path

    def results(self, metric: str | None = None) -> list[Result]:
        """As summaries in one metric, since the errors for each sample are most of a result's size."""
        paths = (self.folder / _FOLDERS[Result]).glob("[!.]*.json")
        return [_read(path, Result).summary(metric) for path in sorted(paths, key=str)]

    def result(self, trial: Trial) -> Result | None:
        """The whole result of `trial`, if it is stored."""
        return self._find(Result, trial.name)

    def examples(self, trial: Trial) -> Examples | None:
        """The pictures of `trial`, which only seed 0 has."""
        return self._find(Examples, trial.name)

    def diagnostics(self, data: DatasetRecord) -> Diagnostics | None:
        """What was measured of `data`, if it is stored."""
        return self._find(Diagnostics, diagnostics_name(data))

    def kept_path(self, trial: Trial, kind: Keep) -> Path:
        """Where the predictions or the model of `trial` are, if they were kept. People read these names."""
        words = [
            file_stem(trial.data.problem)[:32],
            file_stem(trial.model)[:32],
            f"n{trial.n}",
            f"seed{trial.seed}",
        ]
        words += [f"{trial.corruption[0]}{trial.corruption[1]:g}"] if trial.corruption else []
        return self.folder / kind / f"{'-'.join(words)}-{trial.name[:10]}{_SUFFIXES[kind]}"

    def has(self, trial: Trial, kind: Keep) -> bool:
        """Whether that file is there."""
        return self.kept_path(trial, kind).is_file()

    def save(self, record: Result | Examples | Diagnostics | Kept) -> None:
        """Write `record`, in place of any of the same name."""
        if isinstance(record, Kept):
            with replacing(self.kept_path(record.trial, record.kind)) as temporary:
                temporary.write_bytes(record.content)
            return
        path = self._path(type(record), record.name if isinstance(record, Diagnostics) else record.trial.name)
        content = msgspec.json.encode(record)
        envelope = _Envelope(FORMAT_VERSION, zlib.crc32(content), msgspec.Raw(content))
        with replacing(path) as temporary:
            temporary.write_bytes(msgspec.json.encode(envelope))

    def _path(self, kind: type, name: str) -> Path:
        return self.folder / _FOLDERS[kind] / f"{name}.json"

    def _find(self, kind: type[Record], name: str) -> Record | None:
        path = self._path(kind, name)
        return _read(path, kind) if path.exists() else None


def _read(path: Path, kind: type[Record]) -> Record:
    try:
        envelope = msgspec.json.decode(path.read_bytes(), type=_Envelope)
        check_format_version(path, envelope.format_version, FORMAT_VERSION)
        if zlib.crc32(envelope.content) != envelope.crc32 or envelope.format_version < 1:
            raise msgspec.DecodeError("its content does not match its checksum")
        return msgspec.json.decode(envelope.content, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BenchError(f"{path} is damaged ({error}); delete it, and run again to recompute it.") from error
