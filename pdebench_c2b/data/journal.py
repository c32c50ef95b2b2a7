"""Observations solved so far, kept on disk so that an interrupted generation resumes."""

import hashlib
import struct
import zlib
from pathlib import Path

import numpy as np

from pdebench_c2b.core.grid import Array

_ADDRESS = struct.Struct("<qqqq")  # split, first index, samples, bytes
_CHECK = struct.Struct("<I")


class Journal:
    """An append-only file of solved blocks. `len` counts the samples that it held when it was opened.

    `identity` says what the samples are of. It seeds each block's CRC, so blocks of anything else are dropped.
    """

    def __init__(self, path: Path, identity: str) -> None:
        self._path = path
        self._seed = zlib.crc32(hashlib.sha256(identity.encode()).digest())
        self._file = path.open("a+b")
        self._offsets: dict[tuple[int, ...], int] = {}
        offset = 0
        while (record := self._record_at(offset)) is not None:
            address, payload = record
            self._offsets[address] = offset
            offset += _ADDRESS.size + len(payload) + _CHECK.size
        self._file.truncate(offset)  # drops a torn last block

    def get(self, split: int, indices: range) -> Array | None:
        """The observations of just this block as (samples, values), or None if an earlier run left none."""
        offset = self._offsets.get((split, indices.start, len(indices)))
        record = None if offset is None else self._record_at(offset)
        return None if record is None else np.frombuffer(record[1]).reshape(len(indices), -1)

    def add(self, split: int, indices: range, observation: Array) -> None:
        """Append a block's float64 observations (samples, ...)."""
        record = _ADDRESS.pack(split, indices.start, len(indices), observation.nbytes) + observation.tobytes()
        self._file.write(record + _CHECK.pack(zlib.crc32(record, self._seed)))
        self._file.flush()

    def __len__(self) -> int:
        return sum(samples for _, _, samples in self._offsets)

    def close(self) -> None:
        """The file stays, for the caller to delete once the dataset is whole."""
        self._file.close()

    def _record_at(self, offset: int) -> tuple[tuple[int, ...], bytes] | None:
        """A block's address and bytes, or None unless it is whole."""
        self._file.seek(offset)
        header = self._file.read(_ADDRESS.size)
        if len(header) < _ADDRESS.size:
            return None
        *address, size = _ADDRESS.unpack(header)
        if not 0 < size <= self._path.stat().st_size - offset:
            return None
        payload = self._file.read(size)
        is_intact = self._file.read(_CHECK.size) == _CHECK.pack(zlib.crc32(header + payload, self._seed))
        return (tuple(address), payload) if is_intact else None
