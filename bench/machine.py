"""Measures the speeds that the planner needs, for one rank while the others work too."""

import ctypes
import statistics
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from numpy.typing import NDArray

# These are CblasRowMajor and CblasNoTrans of cblas.h.
ROW_MAJOR, AS_IS = 101, 111


def seconds_of(tasks: list[Callable[[], object]]) -> float:
    """Returns the median time of a task, while each runs on a thread of its own."""

    def repeat(task: Callable[[], object]) -> float:
        return statistics.median(timeit.repeat(task, number=1, repeat=21))

    with ThreadPoolExecutor(len(tasks)) as pool:
        return statistics.median(pool.map(repeat, tasks))


def copy_bandwidth(ranks: int) -> int:
    """Returns bytes per second, counting both reads and writes."""
    buffers = np.ones((ranks, 2, 1 << 26), np.float32)
    return int(buffers[0].nbytes / seconds_of([partial(np.copyto, *pair) for pair in buffers]))


def flops(ranks: int) -> int:
    """Times a float32 product in OpenBLAS, which the worker calls. PyTorch has another BLAS."""
    blas = ctypes.CDLL("libopenblas.so.0")
    blas.openblas_set_num_threads(1)
    size, one, zero = 1024, ctypes.c_float(1), ctypes.c_float(0)

    def multiply(matrices: NDArray[np.float32]) -> None:
        a, b, c = (ctypes.c_void_p(each.ctypes.data) for each in matrices)
        blas.cblas_sgemm(
            ROW_MAJOR, AS_IS, AS_IS, size, size, size, one, a, size, b, size, zero, c, size
        )

    matrices = np.ones((ranks, 3, size, size), np.float32)
    return int(2 * size**3 / seconds_of([partial(multiply, own) for own in matrices]))
