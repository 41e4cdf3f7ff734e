"""Writes a run's whole model as an ONNX graph (docs/serving.md)."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from . import _native
from .errors import InputError, ResourceError
from .predictor import JOB_KEY, input_names

try:
    import onnx
    from onnx import TensorProto, helper
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("this needs the package onnx: pip install onnx") from error

_OPSET, _IR_VERSION = 17, 8
#: How a file of that version starts if its producer is tbe.
_START = b"\x08\x08\x12\x03tbe"
#: Protocol buffers end at 2 GiB, and the graph needs some of that.
_MOST_BYTES_INSIDE = 2**31 - 2**26
_BLOCK_FLOATS = 1 << 22
#: A runtime can map a tensor that starts at a multiple of this.
_ALIGNMENT = 1 << 16


class _Graph:
    """Nodes and tensors. Large tensors go to `data`, if that is given."""

    def __init__(self, data: BinaryIO | None, location: str) -> None:
        self.model = onnx.ModelProto(
            ir_version=_IR_VERSION, producer_name="tbe", producer_version=_native.version
        )
        self.model.opset_import.add(version=_OPSET)
        self.proto = self.model.graph
        self.proto.name = "tbe"
        self._data, self._location = data, location

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Returns the name of the node's output. An input that is no name becomes a constant."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        output = f"{operator}_{len(self.proto.node)}"
        self.proto.node.append(helper.make_node(operator, names, [output], output, **attributes))
        return output

    def constant(self, value: Any) -> str:
        array = np.asarray(value)
        return self.tensor(array.shape, array.dtype, [array])

    def tensor(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], blocks: Iterable[NDArray[Any]]
    ) -> str:
        name = f"tensor_{len(self.proto.initializer)}"
        tensor = self.proto.initializer.add(
            name=name, dims=shape, data_type=helper.np_dtype_to_tensor_dtype(dtype)
        )
        size = int(np.prod(shape)) * dtype.itemsize
        if self._data is None or size < _ALIGNMENT:
            tensor.raw_data = b"".join(block.tobytes() for block in blocks)
            return name
        self._data.write(bytes(-self._data.tell() % _ALIGNMENT))
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in {
            "location": self._location,
            "offset": self._data.tell(),
            "length": size,
        }.items():
            tensor.external_data.add(key=key, value=str(value))
        self._data.writelines(block.tobytes() for block in blocks)
        return name

    def input(self, name: str, dtype: int, width: int | str) -> str:
        self.proto.input.append(helper.make_tensor_value_info(name, dtype, ["batch", width]))
        return name


def _scale_numbers(graph: _Graph, job: _native.Job) -> str:
    scalings = [job.scaling_of(column) for column in job.dense]
    logs, centers, scales, limits, flags = (
        np.array([getattr(each, key) for each in scalings])
        for key in ("log", "center", "scale", "limit", "missing_flag")
    )
    given = graph.input("numbers", TensorProto.DOUBLE, len(scalings))
    present = graph.add("Less", graph.add("Abs", given), np.inf)
    x = graph.add("Where", present, given, 0.0)
    log = graph.add(
        "Mul", graph.add("Sign", x), graph.add("Log", graph.add("Add", graph.add("Abs", x), 1.0))
    )
    log = graph.add("Cast", graph.add("Cast", log, to=TensorProto.FLOAT), to=TensorProto.DOUBLE)
    x = graph.add("Div", graph.add("Sub", graph.add("Where", logs, log, x), centers), scales)
    x = graph.add("Where", present, graph.add("Max", graph.add("Min", x, limits), -limits), 0.0)
    x = graph.add("Cast", x, to=TensorProto.FLOAT)
    if not flags.any():
        return x
    missing = graph.add("Cast", graph.add("Not", present), to=TensorProto.FLOAT)
    return graph.add(
        "Concat", x, graph.add("Gather", missing, np.flatnonzero(flags), axis=1), axis=1
    )


class _Table:
    """A table's tensors. Its last row is zeros, which the index -1 reads."""

    def __init__(self, graph: _Graph, model: _native.ServedModel, index: int) -> None:
        self._graph, self._settings = graph, model.job.tables[index]
        count, dim, zeros = self._settings.rows, self._settings.dim, 1
        keys = self._index(model.keys(index)) if self._settings.has_keys else None
        if keys is not None:
            count, zeros = len(keys), len(self._window)

        def blocks() -> Iterator[NDArray[np.float32]]:
            for first in range(0, count, step := 1 + _BLOCK_FLOATS // dim):
                end = min(count, first + step)
                yield model.rows(index, np.arange(first, end) if keys is None else keys[first:end])
            yield np.zeros((zeros, dim), np.float32)

        self._weights = graph.tensor((count + zeros, dim), np.dtype(np.float32), blocks())

    def _index(self, keys: NDArray[np.int64]) -> NDArray[np.int64]:
        """Sorts the keys by their buckets. A lookup compares all that the largest could hold."""
        self._buckets = np.int64(len(keys) | 1)
        keys = keys[np.lexsort((keys, keys % self._buckets))]
        sizes = np.bincount(keys % self._buckets, minlength=int(self._buckets))
        self._window = np.arange(max(1, sizes.max()))
        self._starts = self._graph.constant(np.cumsum(sizes) - sizes)
        self._keys = self._graph.constant(np.concatenate([keys, np.full(len(self._window), -1)]))
        return keys

    def _rows_of(self, ids: str) -> str:
        add = self._graph.add
        keys = add("Unsqueeze", ids, [2])
        places = add(
            "Add", add("Gather", self._starts, add("Mod", keys, self._buckets)), self._window
        )
        found = add("Where", add("Equal", add("Gather", self._keys, places), keys), places, -1)
        return add("ReduceMax", found, axes=[2], keepdims=0)

    def pool(self, name: str) -> str:
        add = self._graph.add
        ids = self._graph.input(name, TensorProto.INT64, f"{name}.width")
        rows = self._rows_of(ids) if self._settings.has_keys else ids
        total = add("ReduceSum", add("Gather", self._weights, rows), [1], keepdims=0)
        if not self._settings.takes_mean:
            return total
        counts = add(
            "ReduceSum", add("Cast", add("Not", add("Equal", ids, -1)), to=TensorProto.FLOAT), [1]
        )
        return add("Div", total, add("Max", counts, np.float32(1)))


def _dots(graph: _Graph, vectors: list[tuple[str, int]]) -> Iterator[str]:
    for dim in sorted({dim for _, dim in vectors}):
        members = [name for name, own in vectors if own == dim]
        if (count := len(members)) < 2:
            continue
        matrix = graph.add("Reshape", graph.add("Concat", *members, axis=1), [-1, count, dim])
        products = graph.add("MatMul", matrix, graph.add("Transpose", matrix, perm=[0, 2, 1]))
        pairs = np.ravel_multi_index(np.tril_indices(count, -1), (count, count))
        yield graph.add("Gather", graph.add("Flatten", products), pairs, axis=1)


def _build(graph: _Graph, model: _native.ServedModel) -> None:
    job, parameters, layers = model.job, model.parameters(), model.layers()

    def run(prefix: str, x: str) -> str:
        for layer in (layer for name, layer in layers if name.startswith(prefix)):
            weights, biases = np.split(parameters[layer.weights :], [layer.outputs * layer.inputs])
            inputs = [weights.reshape(layer.outputs, -1), biases[: layer.outputs]]
            x = graph.add("Gemm", x, *inputs[: 1 + layer.has_biases], transB=1)
            x = graph.add("Relu", x) if layer.relu else x
        return x

    names = iter(input_names(job)[bool(job.dense) :])
    vectors = []
    if job.dense:
        dims = [layer.outputs for name, layer in layers if name.startswith("bottom.")]
        vectors.append((run("bottom.", _scale_numbers(graph, job)), dims[-1]))
    for index, settings in enumerate(job.tables):
        table = _Table(graph, model, index)
        vectors += [(table.pool(next(names)), settings.dim) for _ in settings.features]
    crosses = sum(name.endswith(".up") for name, _ in layers)
    dots = [] if crosses else _dots(graph, vectors)
    x = joined = graph.add("Concat", *(name for name, _ in vectors), *dots, axis=1)
    for cross in range(crosses):
        x = graph.add("Add", graph.add("Mul", joined, run(f"cross.{cross}.", x)), x)
    graph.add("Sigmoid", graph.add("Squeeze", run("top.", x), [1]))
    graph.proto.node[-1].output[0] = "scores"
    graph.proto.output.append(helper.make_tensor_value_info("scores", TensorProto.FLOAT, ["batch"]))
    helper.set_model_props(graph.model, {JOB_KEY: job.text, "tbe.step": str(model.step)})


def _bytes_of(model: _native.ServedModel) -> int:
    return model.parameters().nbytes + sum(
        len(model.keys(index)) * (4 * table.dim + 16)
        if table.has_keys
        else table.rows * 4 * table.dim
        for index, table in enumerate(model.job.tables)
    )


def _is_export(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_START)) == _START


def export(model: _native.ServedModel, name: str, external_data: bool | None, force: bool) -> None:
    path = Path(os.path.realpath(name))
    data = path.with_name(path.name + ".data")
    fits = _bytes_of(model) <= _MOST_BYTES_INSIDE
    if external_data is False and not fits:
        raise InputError("the model does not fit into one ONNX file of 2 GB: allow external_data")
    is_external = external_data or not fits
    try:
        was_ours = path.is_file() and _is_export(path)
        for each in [path, data][: 1 + is_external]:
            if each.exists() and not (
                each.is_file() and (force or was_ours or each.stat().st_size == 0)
            ):
                raise InputError(f"{each} is not an earlier export: pass force=True to replace it")
        with tempfile.TemporaryDirectory(prefix=".tbe-onnx-", dir=path.parent) as temporary:
            new_data, new_model = Path(temporary, "data"), Path(temporary, "model")
            with new_data.open("wb") if is_external else nullcontext() as file:
                _build(graph := _Graph(file, data.name), model)
            new_model.write_bytes(graph.model.SerializeToString())
            for new, target in [(new_data, data), (new_model, path)][not is_external :]:
                with new.open("rb") as written:
                    os.fsync(written.fileno())
                new.replace(target)
    except OSError as failure:
        raise ResourceError(f"cannot write {name}: {failure.strerror}") from failure


def metadata_of(path: str) -> dict[str, str]:
    if not _is_export(Path(path)):
        return {}
    model = onnx.load(path, format="protobuf", load_external_data=False)
    return {entry.key: entry.value for entry in model.metadata_props}
