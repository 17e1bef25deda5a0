import itertools
import math
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given
from hypothesis import strategies as st

from thermocnn.ops import RankWeightedPool2d, pooling, rank_weighted_pool2d
from thermocnn.ops.kernels import pooling_cpu
from thermocnn.ops.pooling_reference import pool_by_sorting
from thermocnn.ops.window import Window
from thermocnn.utils import numba_utils

from .pooling_cases import (
    DEVICES,
    DTYPES,
    LAYOUTS,
    TILED_SHAPES,
    WINDOWS,
    assert_matches_reference,
    create_edge_case_input,
)

# float64 compiles every kernel a second time. Without the slow tests, only the gradient checks use it.
MARKED_DTYPES = [pytest.param(dtype, marks=[pytest.mark.slow] * (dtype == torch.float64)) for dtype in DTYPES]


def test_reference_equals_the_formula_in_a_plain_loop():
    x = torch.randint(-2, 3, (1, 1, 7, 8), generator=torch.Generator().manual_seed(0)).double().requires_grad_()
    pooled = pool_by_sorting(x, Window.from_input(x, 3, 2, 0, False), 0.3)
    pooled.sum().backward()
    values, gradient = x[0, 0].tolist(), torch.zeros(7, 8, dtype=torch.float64)
    for i, j in itertools.product(range(3), range(3)):
        positions = itertools.product(range(2 * i, 2 * i + 3), range(2 * j, 2 * j + 3))
        total = 0
        for rank, (row, column) in enumerate(sorted(positions, key=lambda position: -values[position[0]][position[1]])):
            total += 0.3 * 0.7**rank * values[row][column]
            gradient[row, column] += 0.3 * 0.7**rank
        assert pooled[0, 0, i, j].item() == pytest.approx(total)
    torch.testing.assert_close(x.grad[0, 0], gradient)


def test_ties_rank_in_row_major_order():
    x = torch.ones(1, 1, 2, 2, requires_grad=True)
    rank_weighted_pool2d(x).backward()
    assert x.grad.flatten().tolist() == [0.5, 0.25, 0.125, 0.0625]


@pytest.mark.parametrize("index", range(4))
def test_nan_propagates(index):
    x = torch.arange(4.0)
    x[index] = math.nan
    assert rank_weighted_pool2d(x.view(1, 2, 2)).isnan().all()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", MARKED_DTYPES)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("case", WINDOWS)
def test_kernels_match_the_reference(device, dtype, layout, case):
    kernels = pooling._get_kernel_module(device)
    x = create_edge_case_input((2, 35, 9, 21), dtype, layout).to(device)
    assert_matches_reference(kernels.forward, kernels.backward, x, case, 0.3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", MARKED_DTYPES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_windows_that_tile_the_input_match_the_reference(device, dtype, layout):
    kernels = pooling._get_kernel_module(device)
    for shape in TILED_SHAPES:
        x = create_edge_case_input(shape, dtype, layout).to(device)
        assert_matches_reference(kernels.forward, kernels.backward, x, WINDOWS[0], 0.3)


@given(
    shape=st.tuples(st.integers(1, 3), st.sampled_from([1, 16, 33]), st.integers(1, 20), st.integers(1, 40)),
    size=st.tuples(st.integers(1, 4), st.integers(1, 4)),
    stride=st.tuples(st.integers(1, 5), st.sampled_from([1, 2, 4])),
    padded=st.booleans(),
    ceil_mode=st.booleans(),
    layout=st.sampled_from(LAYOUTS),
    alpha=st.sampled_from([0.1, 0.5, 1.0]),
)
def test_any_geometry_matches_the_reference_and_max_pool(shape, size, stride, padded, ceil_mode, layout, alpha):
    assume(shape[2] >= size[0] and shape[3] >= size[1])
    padding = (size[0] // 2, size[1] // 2) if padded else 0
    x = create_edge_case_input(shape, layout=layout)
    assert_matches_reference(pooling_cpu.forward, pooling_cpu.backward, x, (size, stride, padding, ceil_mode), alpha)
    finite = x.nan_to_num(0, 9, -9)
    actual = rank_weighted_pool2d(finite, size, stride, 1.0, padding=padding, ceil_mode=ceil_mode)
    assert torch.equal(actual, F.max_pool2d(finite, size, stride, padding, ceil_mode=ceil_mode))


@pytest.mark.parametrize("openmp", [True, False])
@pytest.mark.parametrize("case", WINDOWS[:4])
def test_multithreaded_kernels_match_the_reference(monkeypatch, openmp, case):
    if not openmp:
        monkeypatch.setattr(numba_utils, "_openmp_parallel", None)
    x = create_edge_case_input((11, 16, 33, 37), layout=torch.channels_last)
    assert_matches_reference(pooling_cpu.forward, pooling_cpu.backward, x, case, 0.5)


@pytest.mark.parametrize("channels", [16, 130])
def test_3x3_sorting_network_sorts_all_binary_inputs(channels):
    """A network that sorts every input of zeros and ones sorts every input."""
    patterns = torch.tensor(list(itertools.product([0.0, 1.0], repeat=9))).view(-1, 1, 3, 3)
    x = patterns.repeat(1, channels, 1, 1).contiguous(memory_format=torch.channels_last)
    assert_matches_reference(pooling_cpu.forward, pooling_cpu.backward, x, (3, 1, 1, False), 0.3)


def test_worker_thread_exception_propagates():
    with pytest.raises(ZeroDivisionError):
        numba_utils.map_chunks(lambda _: 1 / 0, [torch.zeros(8, 1 << 16).numpy()])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_output_keeps_memory_format_and_supports_inplace_operations(layout):
    x = torch.randn(2, 16, 8, 8).contiguous(memory_format=layout).requires_grad_()
    pooled = RankWeightedPool2d()(x)
    assert pooled.is_contiguous(memory_format=layout)
    pooled.mul_(2).sum().backward()
    assert x.grad.sum().item() == pytest.approx(2 * 0.9375 * pooled.numel())


def test_strided_unbatched_and_empty_inputs():
    x = torch.randn(2, 16, 12, 14)
    for view in (x.transpose(2, 3), x[:, :, 1::2, 3:], x[:1].expand(3, -1, -1, -1)):
        assert torch.equal(rank_weighted_pool2d(view), rank_weighted_pool2d(view.contiguous()))
    assert torch.equal(rank_weighted_pool2d(x[0]), rank_weighted_pool2d(x)[0])
    assert rank_weighted_pool2d(x[:0]).shape == (0, 16, 6, 7)


@pytest.mark.parametrize("size", [2, 3])
def test_first_and_second_derivatives(size):
    x = torch.randn(1, 2, 5, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(0)).requires_grad_()
    assert torch.autograd.gradcheck(RankWeightedPool2d(size, 2), x)
    assert torch.autograd.gradgradcheck(RankWeightedPool2d(size, 2), x)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_opcheck(device, layout):
    x = torch.randn(2, 16, 7, 6, device=device).contiguous(memory_format=layout).requires_grad_()
    window = list(Window.from_input(x, 2, None, 0, False))
    assert set(torch.library.opcheck(torch.ops.thermocnn.rank_weighted_pool2d, (x, window, 0.5)).values()) == {
        "SUCCESS"
    }


@pytest.mark.parametrize("device", DEVICES)
def test_compiles_as_one_graph_at_any_size(device):
    layer = RankWeightedPool2d()
    compiled = torch.compile(layer, fullgraph=True)
    for size in (8, 11):
        x = torch.randn(2, 16, size, size, device=device).contiguous(memory_format=torch.channels_last).requires_grad_()
        torch.testing.assert_close(compiled(x), layer(x))
        torch.testing.assert_close(*(torch.autograd.grad(module(x).sum(), x) for module in (compiled, layer)))


def test_autocast_preserves_input_dtype():
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 16, 3), RankWeightedPool2d())
    with torch.autocast("cpu", torch.bfloat16):
        pooled = network(torch.randn(2, 3, 8, 8))
    pooled.sum().backward()
    assert pooled.dtype == torch.bfloat16
    assert network[0].weight.grad.abs().sum() > 0


@pytest.mark.parametrize(
    ("x", "arguments", "message"),
    [
        (torch.zeros(4, 4), {}, "shape"),
        (torch.zeros(1, 4, 4, dtype=torch.int32), {}, "int32"),
        (torch.zeros(1, 4, 4), {"alpha": 0}, "alpha"),
        (torch.zeros(1, 4, 4), {"kernel_size": 5}, "kernel_size"),
        (torch.zeros(1, 4, 4), {"stride": 0}, "stride"),
        (torch.zeros(1, 4, 4), {"padding": 2}, "padding"),
    ],
)
def test_invalid_argument_raises_with_its_name(x, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        rank_weighted_pool2d(x, **arguments)


def raise_missing_header(*_):
    raise RuntimeError("Python.h: No such file or directory\nfurther compiler output")


@pytest.mark.parametrize(
    ("forward", "backward", "reason"),
    [
        (pooling_cpu.forward, pooling_cpu.backward, None),
        (raise_missing_header, pooling_cpu.backward, "(Python.h: No such file or directory)"),
        (lambda *arguments: pooling_cpu.forward(*arguments) + 1, pooling_cpu.backward, "values"),
        (lambda *arguments: pooling_cpu.forward(*arguments) * 1.0005, pooling_cpu.backward, "values"),
        (pooling_cpu.forward, lambda *arguments: pooling_cpu.backward(*arguments).flip(-1), "gradients"),
    ],
)
def test_cuda_self_test_runs_once_and_logs_its_failure(monkeypatch, caplog, forward, backward, reason):
    check = pooling.check_kernels
    monkeypatch.setattr(pooling, "_triton_self_test_result", [])
    monkeypatch.setattr(pooling, "_get_kernel_module", lambda _: SimpleNamespace(forward=forward, backward=backward))
    monkeypatch.setattr(pooling, "check_kernels", lambda kernels, _: check(kernels, "cpu"))
    with torch.inference_mode():
        assert [pooling.has_kernel("cuda") for _ in range(2)] == [reason is None] * 2
    assert [reason in message for message in caplog.messages] == ([True] if reason else [])


@pytest.mark.parametrize("case", WINDOWS)
def test_comparison_fallback_matches_the_reference(monkeypatch, case):
    monkeypatch.setattr(pooling, "has_kernel", lambda _: False)

    def forward(x, window, alpha):
        return rank_weighted_pool2d(x, *case[:2], alpha, padding=case[2], ceil_mode=case[3])

    def backward(grad, x, window, alpha):
        return torch.autograd.grad(forward(x.requires_grad_(), window, alpha), x, grad)[0]

    assert_matches_reference(forward, backward, create_edge_case_input((2, 3, 9, 11)), case, 0.3)


def test_cached_block_is_not_reused_while_referenced():
    x = torch.rand(17, 16, 256, 256)
    view = rank_weighted_pool2d(x)[3]
    expected = view.clone()
    for _ in range(2):
        rank_weighted_pool2d(x + 1)
    assert torch.equal(view, expected)
