"""The Python half of working on a GPU, with stand-ins for `torch.cuda` and the native tables."""

from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from tbe_runtime import _arrays, _native
from twins import ROWS, one_table


@pytest.fixture
def cuda(monkeypatch):
    stand_in = mock.Mock()
    stand_in.current_device.return_value = 3
    stand_in.current_stream.return_value = SimpleNamespace(cuda_stream=77)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    for name in ("current_device", "current_stream", "empty_cache"):
        monkeypatch.setattr(torch.cuda, name, getattr(stand_in, name))
    return stand_in


def test_the_tables_are_offered_the_current_device_and_the_allocators_free_memory(cuda):
    with mock.patch.object(_native, "Tables", wraps=_native.Tables) as tables:
        one_table()
    assert (tables.call_args.args[-1], cuda.empty_cache.call_count) == (3, 1)


@pytest.mark.parametrize(
    "call",
    [
        lambda tables, _: tables.read_table("t"),
        lambda tables, _: tables.write_table("t", ROWS),
        lambda tables, _: tables.view("t"),
        lambda tables, folder: tables.save(folder),
    ],
)
def test_a_call_without_a_tensor_follows_the_current_stream(cuda, tmp_path, call):
    tables = one_table().tables
    tables.gpu, tables._native = 3, mock.Mock(wraps=tables._native)
    tables._native.set_stream.return_value = None
    call(tables, tmp_path)
    assert tables._native.mock_calls[0] == mock.call.set_stream(77)


def test_int32_offsets_are_widened_without_a_look_at_their_values(monkeypatch):
    class OnGpu(torch.Tensor):
        is_cpu, is_cuda, device = False, True, SimpleNamespace(index=0)

        def __bool__(self):
            raise TimeoutError

    monkeypatch.setattr(torch, "to_dlpack", lambda tensor: tensor)
    offsets = torch.arange(3).as_subclass(OnGpu)
    assert _arrays.take(offsets.int(), _arrays.INT64, "offsets", 0)[2] == "int64"
    with pytest.raises(TimeoutError):
        _arrays.take(offsets.double(), _arrays.INT64, "offsets", 0)
