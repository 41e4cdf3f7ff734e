"""Tensors on a physical GPU, against the CPU backend. Skipped where PyTorch sees none."""

import pytest
import torch

import tbe_runtime
import tbe_runtime.torch
from tbe_runtime.shampoo import Shampoo
from tbe_runtime.torch import ComputeDevice, EmbeddingLocation, OptimType, clip_grad_norm_

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

TABLES = [{"name": "a", "rows": 300, "dim": 16}, {"name": "b", "rows": 500, "dim": 7}]


def make(backend, output_dtype=torch.float32, **table):
    config = {
        "seed": 1,
        "tables": [each | {"init_range": 1} | table for each in TABLES],
        "optimizer": {"type": "adam", "learning_rate": 0.01},
        "runtime": {"backend": backend},
    }
    return tbe_runtime.torch.Embeddings(config, None, output_dtype)


def batch_of(step, dtype=torch.int64):
    draws = torch.Generator().manual_seed(step)
    lengths = torch.randint(5, (2 * 64,), generator=draws)
    offsets = torch.cat([torch.zeros(1), lengths.cumsum(0)]).to(dtype)
    return torch.randint(300, (int(offsets[-1]),), generator=draws, dtype=dtype), offsets


def assert_same_tables(ours, expected, tolerance=1e-4):
    torch.testing.assert_close(
        ours.state_dict(), expected.state_dict(), rtol=0, atol=tolerance, check_device=False
    )


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("ids", [torch.int64, torch.int32])
@pytest.mark.parametrize("placement", ["resident", "offloaded", "cached"])
def test_weighted_steps_agree_with_the_cpu(placement, ids, compiled):
    torch.compiler.reset()
    ours, expected = make("cuda", placement=placement), make("cpu")
    run = torch.compile(ours, fullgraph=True, backend="aot_eager") if compiled else ours
    for step in range(4):
        indices, offsets = batch_of(step, ids)
        weights = torch.rand(len(indices), requires_grad=True)
        on_gpu = weights.detach().cuda().requires_grad_()
        output = run(indices.cuda(), offsets.cuda(), on_gpu)
        reference = expected(indices, offsets, weights)
        for each in (output, reference):
            (each + 10).square().sum().backward()
        torch.testing.assert_close(
            *(clip_grad_norm_(m, 100) for m in (ours, expected)), check_device=False
        )
        for module in (ours, expected):
            module.optimizer.step()
        assert output.is_cuda
        torch.testing.assert_close(output.cpu(), reference, rtol=0, atol=1e-4)
        torch.testing.assert_close(on_gpu.grad.cpu(), weights.grad, rtol=0, atol=1e-2)
    assert_same_tables(ours, expected)


@pytest.mark.parametrize("stream", [torch.cuda.default_stream, torch.cuda.Stream])
def test_calls_keep_their_order_on_a_stream_that_lags_behind_the_host(stream):
    ours, expected = make("cuda"), make("cpu")
    outputs, references = [], []
    with torch.cuda.stream(stream()):
        for step in range(4):
            indices, offsets = batch_of(step)
            late = torch.zeros_like(indices, device="cuda"), indices.cuda(), offsets.cuda()
            gradient = torch.zeros(64, 23, device="cuda")
            torch.cuda._sleep(20_000_000)
            output = ours(late[0].copy_(late[1]), late[2])
            outputs.append(output.detach().clone())
            torch.cuda._sleep(20_000_000)
            output.backward(gradient.fill_(step + 1))
            gradient.fill_(-5)
            references.append(expected(indices, offsets))
            references[-1].backward(torch.full((64, 23), step + 1.0))
            for module in (ours, expected):
                module.optimizer.step()
    torch.cuda.synchronize()
    torch.testing.assert_close(outputs, references, rtol=0, atol=1e-4, check_device=False)
    assert_same_tables(ours, expected)


def test_batches_that_are_prepared_on_their_own_stream_agree_with_the_cpu():
    ours, expected = make("cuda"), make("cpu")
    side = torch.cuda.Stream()
    for step in range(4):
        torch.cuda._sleep(20_000_000)
        with torch.cuda.stream(side):
            batch = ours.prepare(*(each.cuda() for each in batch_of(step)))
        for module, output in ((ours, ours(batch)), (expected, expected(*batch_of(step)))):
            (output + 10).square().sum().backward()
            module.optimizer.step()
    assert_same_tables(ours, expected)


def test_ids_on_the_host_get_a_bf16_output_there():
    output = make("cuda", torch.bfloat16)(*batch_of(0))
    assert (output.device.type, output.dtype) == ("cpu", torch.bfloat16)
    torch.testing.assert_close(output, make("cpu", torch.bfloat16)(*batch_of(0)))


def test_a_bad_id_is_named_and_the_tables_go_on():
    ours = make("cuda")
    indices, offsets = (each.cuda() for each in batch_of(0))
    with pytest.raises(tbe_runtime.InputError, match="12345"):
        ours(torch.full_like(indices, 12345), offsets)
    torch.testing.assert_close(ours(indices, offsets).cpu(), make("cpu")(*batch_of(0)))


def test_another_librarys_arrays_are_filled_in_place():
    cupy = pytest.importorskip("cupy")
    indices, offsets = (cupy.asarray(each.numpy()) for each in batch_of(0))
    output = cupy.zeros((64, 23), cupy.float32)
    make("cuda").tables.forward(indices, offsets, out=output)
    torch.testing.assert_close(torch.tensor(output.get()), make("cpu")(*batch_of(0)))


@pytest.mark.parametrize("location", ["DEVICE", "MANAGED", "MANAGED_CACHING"])
def test_the_stand_in_for_fbgemm_has_writable_views(location):
    module = tbe_runtime.torch.SplitTableBatchedEmbeddingBagsCodegen(
        [(5, 4, EmbeddingLocation[location], ComputeDevice.CUDA)],
        optimizer=OptimType.EXACT_SGD,
        learning_rate=1,
    )
    module.split_embedding_weights()[0].fill_(8)
    output = module(torch.tensor([1, 1], device="cuda"), torch.tensor([0, 2], device="cuda"))
    output.backward(torch.ones_like(output))
    assert output.tolist() == [[16] * 4]
    assert module.split_embedding_weights()[0][:, 0].tolist() == [8, 6, 8, 8, 8]


def test_a_read_waits_for_a_copy_into_a_view():
    module = tbe_runtime.torch.SplitTableBatchedEmbeddingBagsCodegen(
        [(5, 4, EmbeddingLocation.DEVICE, ComputeDevice.CUDA)]
    )
    with torch.cuda.stream(torch.cuda.Stream()):
        (view,) = module.split_embedding_weights()
        torch.cuda._sleep(200_000_000)
        view.fill_(8)
        assert module.tables.read_table("0").tolist() == [[8] * 4] * 5


def test_the_tables_take_the_current_device():
    with torch.cuda.device(torch.cuda.device_count() - 1):
        assert make("cuda").tables.gpu == torch.cuda.current_device()


def test_an_embedding_with_padding_trains_under_a_scaler_as_pytorchs():
    results = []
    for library, settings in (
        (tbe_runtime.torch, {"optimizer": {"learning_rate": 0.1}}),
        (torch.nn, {}),
    ):
        torch.manual_seed(0)
        module = library.Embedding(300, 16, padding_idx=7, **settings).cuda()
        optimizer = module.optimizer if settings else torch.optim.SGD(module.parameters(), 0.1)
        scaler = torch.amp.GradScaler()
        for step in range(4):
            optimizer.zero_grad()
            scaler.scale(module(batch_of(step)[0].cuda()).half().sum().float()).backward()
            scaler.step(optimizer)
            scaler.update()
        results.append(module.weight.detach().clone())
    torch.testing.assert_close(*results)


def test_shampoo_trains_a_layer_as_it_does_on_the_cpu():
    def trained(device):
        torch.manual_seed(0)
        layer = torch.nn.Linear(9, 5).to(device)
        shampoo = Shampoo(layer.parameters(), {"precondition_frequency": 10})
        for inputs in torch.randn(25, 16, 9).to(device):
            layer.zero_grad()
            layer(inputs).square().sum().backward()
            shampoo.step()
        return layer.cpu().state_dict()

    torch.testing.assert_close(trained("cuda"), trained("cpu"), rtol=0, atol=1e-3)
