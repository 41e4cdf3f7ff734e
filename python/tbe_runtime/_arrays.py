"""Passes arrays to the native module: as they are, or converted where nothing is lost.

NumPy arrays and PyTorch tensors can be converted. Any other DLPack array in host memory counts as
NumPy's, and one that NumPy cannot take must be right as it is.
"""

import math
import sys
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np

from . import _native
from .errors import InputError

Array: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]
#: An array as the native module takes it, its shape, and the name of its dtype.
Taken: TypeAlias = tuple[Any, Shape, str]

# Any other dtype is converted to the first of the tuple.
IDS = ("int64", "int32")
VALUES = ("float32", "float16", "bfloat16")
INT32, INT64, FLOAT32, FLOAT64 = ("int32",), ("int64",), ("float32",), ("float64",)

_NAMES = {np.dtype(name): name for name in (*IDS, "float16", "float32", "float64")}
#: Maps a dtype to those that convert to it without loss.
_NARROWER = {"int64": ("int32", "int16", "int8", "uint8"), "float32": ("float16", "bfloat16")}
_DLPACK_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_DLPACK_HOST = (1, 3)
_DLPACK_CUDA = (2, 13)
#: A result with at least this many values reuses the memory of a freed one.
_LEAST_RECYCLED = 1 << 15


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def take(
    value: Array, dtypes: tuple[str, ...], what: str, gpu: int, written: bool = False
) -> Taken:
    """The array may lie on GPU `gpu`, unless that is -1. A `written` array is never converted."""
    if not isinstance(value, np.ndarray):
        if is_tensor(value):
            return _take_tensor(value, dtypes, what, gpu, written)
        if not hasattr(value, "__dlpack_device__"):
            value = _from_sequence(value, dtypes[0], what, written)
        elif (view := _view_on_host(value)) is not None:
            value = view
        else:
            return _take_as_it_is(value, dtypes, what, gpu)
    name = _NAMES.get(value.dtype)
    flags = value.flags
    if name in dtypes and flags.c_contiguous and flags.aligned and (flags.writeable or not written):
        return value, value.shape, name
    if written:
        raise _not_writable(what, dtypes, str(value.dtype))
    target = name if name in dtypes else dtypes[0]
    if value.dtype.kind not in "iuf":
        raise _wrong_dtype(what, dtypes, value.dtype)
    with np.errstate(all="ignore"):
        converted = np.require(value, target, ["C", "A"])
        back = converted.astype(value.dtype)
        lossless = np.array_equal(back, value, equal_nan=True)
    if not lossless or np.any((converted < 0) != (value < 0)):
        raise _wrong_dtype(what, dtypes, value.dtype)
    return converted, value.shape, target


def expect_shape(what: str, shape: Shape, expected: Shape) -> None:
    """A flat array stands for any shape of its size."""
    if shape != expected and shape != (int(np.prod(expected)),):
        raise InputError(f"{what} must have the shape {expected}, not {shape}")


def take_shaped(
    value: Array, dtypes: tuple[str, ...], what: str, shape: Shape, gpu: int, written: bool = False
) -> Any:
    taken, given, _ = take(value, dtypes, what, gpu, written)
    expect_shape(what, given, shape)
    return taken


def take_list(value: Array, dtypes: tuple[str, ...], what: str, gpu: int) -> Taken:
    taken = take(value, dtypes, what, gpu)
    if len(taken[1]) != 1:
        raise InputError(f"{what} must have one dimension, not the shape {taken[1]}")
    return taken


def take_sizes(value: Any, features: int, bags: int) -> list[int]:
    """Returns each feature's number of bags."""
    sizes: list[int] = take_list(value, INT64, "batch_sizes", -1)[0].tolist()
    if len(sizes) != features or min(sizes) < 0 or sum(sizes) != bags:
        raise InputError(
            f"batch_sizes must divide the {bags} bags of offsets among {features} features, and "
            f"{sizes} does not"
        )
    return sizes


def joined(parts: Sequence[Array], shapes: Sequence[Shape], what: str) -> Array:
    """Returns the values of an array for each feature, in one flat array."""
    if len(parts) != len(shapes):
        raise InputError(f"{what} must have an array for each of the {len(shapes)} features")
    tensors = all(map(is_tensor, parts))
    if not tensors:
        parts = [take(part, VALUES, what, -1)[0] for part in parts]
    for number, (part, shape) in enumerate(zip(parts, shapes, strict=True)):
        expect_shape(f"{what} of feature {number}", tuple(part.shape), shape)
    try:
        flat = [part.reshape(-1) for part in parts]
        return sys.modules["torch"].cat(flat) if tensors else np.concatenate(flat)
    except RuntimeError as error:
        raise InputError(f"{what} cannot be joined: {error}") from error


def split(values: Array, shapes: Sequence[Shape]) -> list[Array]:
    """Returns views of a flat array, one after another."""
    ends = list(accumulate(map(math.prod, shapes)))
    return [
        values[start:end].reshape(shape)
        for start, end, shape in zip([0, *ends], ends, shapes, strict=False)
    ]


def result_device(example: Array, gpu: int) -> Any:
    """Returns the device for the results of a tensor, or None if they are to be NumPy arrays."""
    if not is_tensor(example):
        return None
    return example.device if gpu >= 0 else "cpu"


def empty(device: Any, shape: Shape, dtype: str) -> Array:
    if dtype not in VALUES:
        raise InputError(f"dtype must be one of {', '.join(VALUES)}, not {dtype}")
    if device is not None:
        torch = sys.modules["torch"]
        if str(device) == "cpu" and dtype != "bfloat16" and math.prod(shape) >= _LEAST_RECYCLED:
            return torch.from_numpy(empty(None, shape, dtype))
        return torch.empty(shape, dtype=getattr(torch, dtype), device=device)
    if dtype == "bfloat16":
        raise InputError("NumPy has no bfloat16: pass tensors, or an array of it as `out`")
    if (count := math.prod(shape)) < _LEAST_RECYCLED:
        return np.empty(shape, dtype)
    return _native.empty_bytes(count * np.dtype(dtype).itemsize).view(dtype).reshape(shape)


def name_of(dtype: Any) -> str:
    """Takes a dtype of NumPy or PyTorch, or its name."""
    return str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")


def stream_of(value: Array) -> int | None:
    """Returns PyTorch's current CUDA stream, if the value is a tensor on a GPU."""
    if not is_tensor(value) or not value.is_cuda:
        return None
    return int(sys.modules["torch"].cuda.current_stream(value.device).cuda_stream)


def pytorch_cuda() -> Any:
    """Returns `torch.cuda` if the program has begun to use it, and otherwise None."""
    torch = sys.modules.get("torch")
    return torch.cuda if torch is not None and torch.cuda.is_initialized() else None


def release_cached_gpu_memory() -> None:
    """The native module calls this when a GPU has no room for a buffer."""
    if cuda := pytorch_cuda():
        cuda.empty_cache()


def _from_sequence(value: Any, dtype: str, what: str, written: bool) -> Array:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be an array: {error}") from error
    if not isinstance(value, list | tuple | range):
        if array.dtype == object:
            raise InputError(f"{what} must be an array, not {type(value).__name__}")
        return array
    if written:
        raise InputError(f"{what} must be an array, not {type(value).__name__}")
    # The caller chose no precision for Python floats, so they may be rounded.
    rounds = array.dtype.kind == "f" and dtype == "float32"
    return array.astype(dtype) if rounds else array


def _view_on_host(value: Array) -> Array:
    if value.__dlpack_device__()[0] not in _DLPACK_HOST:
        return None
    try:
        return np.from_dlpack(value)
    except (BufferError, RuntimeError, TypeError):
        return None


def _take_as_it_is(value: Array, dtypes: tuple[str, ...], what: str, gpu: int) -> Taken:
    kind, index = value.__dlpack_device__()
    if kind not in _DLPACK_HOST and (kind not in _DLPACK_CUDA or index != gpu):
        raise _wrong_device(what, gpu, f"device {index} of DLPack type {int(kind)}")
    try:
        shape, code, bits, dense = _native.inspect(value)
    except TypeError as error:
        raise InputError(f"{what} cannot be had through DLPack") from error
    name = f"{_DLPACK_KINDS.get(code, 'a type of bits: ')}{bits}"
    if name not in dtypes:
        raise InputError(f"{what} must be {' or '.join(dtypes)}, not {name}")
    if not dense:
        raise InputError(f"{what} must be contiguous")
    return value, shape, name


def _take_tensor(tensor: Any, dtypes: tuple[str, ...], what: str, gpu: int, written: bool) -> Taken:
    torch = sys.modules["torch"]
    if tensor.layout != torch.strided or tensor.is_meta:
        raise InputError(f"{what} must be a dense tensor that has data")
    if tensor.requires_grad:
        tensor = tensor.detach()
    if not tensor.is_cpu and not (tensor.is_cuda and tensor.device.index == gpu):
        if written:
            raise _wrong_device(what, gpu, tensor.device)
        tensor = tensor.cpu()
    if tensor.is_cpu and tensor.dtype != torch.bfloat16:
        try:
            return take(tensor.numpy(), dtypes, what, gpu, written)
        except (RuntimeError, TypeError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(f"{what} cannot be used: {error}") from error
    name = name_of(tensor.dtype)
    if written and (name not in dtypes or not tensor.is_contiguous()):
        raise _not_writable(what, dtypes, name)
    if name not in dtypes:
        converted = tensor.to(getattr(torch, dtypes[0]))
        # Comparing the values makes the host wait for a GPU.
        if name not in _NARROWER.get(dtypes[0], ()):
            back = converted.to(tensor.dtype)
            if name == "bool" or not ((back == tensor) | (back.isnan() & tensor.isnan())).all():
                raise _wrong_dtype(what, dtypes, name)
        tensor, name = converted, dtypes[0]
    return torch.to_dlpack(tensor.contiguous()), tuple(tensor.shape), name


def _wrong_dtype(what: str, dtypes: tuple[str, ...], dtype: object) -> InputError:
    return InputError(
        f"{what} must be {' or '.join(dtypes)}: these values of {dtype} do not convert without loss"
    )


def _not_writable(what: str, dtypes: tuple[str, ...], dtype: object) -> InputError:
    flaw = "strided or read-only" if dtype in dtypes else f"of {dtype}"
    return InputError(
        f"{what} is written in place, so it must be a contiguous, writable array of "
        f"{' or '.join(dtypes)}; this one is {flaw}"
    )


def _wrong_device(what: str, gpu: int, device: object) -> InputError:
    where = "in host memory" if gpu < 0 else f"in host memory or on GPU {gpu}"
    return InputError(f"{what} must be {where}, not on {device}")
