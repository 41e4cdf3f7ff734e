"""Runs the loops of bare.cc over the memory of our own tables."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tbe_runtime
from recording import BUILD, Recording
from turns import Replay


def _rows(array: NDArray[Any]) -> list[int]:
    return [array.ctypes.data, array.strides[0], array.shape[1] * array.itemsize]


def _on_cache_lines(like: NDArray[np.float32]) -> NDArray[np.float32]:
    """Returns ones that start on a cache line, with room for the rest of their last line."""
    room = np.ones(like.size + 32, np.float32)
    first = -room.ctypes.data % 64 // 4
    return room[first : first + like.size].reshape(like.shape)


class Bare(Replay):
    def __init__(self, recording: Recording, tables: tbe_runtime.Embeddings, threads: int) -> None:
        super().__init__(recording)
        self.threads = threads
        self.library = ctypes.CDLL(str(BUILD / "bench/libbare.so"))
        self.kept: list[Any] = [tables]
        settings = recording.settings
        vectors = [_on_cache_lines(recording.gradient) for _ in ("output", "gradient")]
        columns = [np.hsplit(each, np.cumsum(settings["dims"])[:-1]) for each in vectors]
        arrays = [
            [*map(np.from_dlpack, tables.view(name)[:2]), output, gradient]
            for name, output, gradient in zip(tables.tables, *columns, strict=True)
        ]
        self.kept += arrays
        self.steps = [
            np.array(
                [
                    self._describe(*each)
                    for each in zip(arrays, recording.by_table(step), settings["bags"], strict=True)
                ]
            )
            for step in range(len(recording.indices))
        ]

    def _describe(self, arrays: list[NDArray[Any]], ids: NDArray[np.int64], bag: int) -> list[int]:
        rows, places = np.unique(ids, return_index=True)
        places //= bag
        self.kept += [rows, places]
        return [
            *(word for array in arrays for word in _rows(array)),
            *(ids.ctypes.data, len(ids) // bag, bag),
            *(rows.ctypes.data, places.ctypes.data, len(rows)),
        ]

    def take_step(self, step: int) -> None:
        tables = self.steps[step]
        address, count = ctypes.c_void_p(tables.ctypes.data), ctypes.c_int64(len(tables))
        self.library.bare_step(address, count, self.threads, 0)
