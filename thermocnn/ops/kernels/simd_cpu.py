"""Small float32 matrix products for Numba kernels, written as vector instructions.

LLVM's loop vectorizer does not keep a block of accumulators in registers, and a BLAS call costs more than a product of
this size. The vectors are LLVM's portable ones, so the code runs on any CPU. Nothing here checks shapes.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ...utils.numba_utils import Kernel

BLOCK_ROWS, BLOCK_COLUMNS = 4, 16  # the accumulators of a product: 8 of AVX2's 16 registers
_TRANSFORM_LANES = 8

_FLOAT, _INDEX = ir.FloatType(), ir.IntType(64)
_declare_intrinsic: Callable[[Kernel], Kernel] = intrinsic  # callers pass no `typing_context`


class _Array:
    """Emits the address arithmetic of a Numba array of any strides."""

    def __init__(self, context: Any, builder: ir.IRBuilder, array_type: types.Array, value: ir.Value) -> None:
        array = context.make_array(array_type)(context, builder, value)
        self.builder, self.data = builder, array.data
        self.shape, self.strides = (cgutils.unpack_tuple(builder, field) for field in (array.shape, array.strides))

    def get_pointer(self, *indices: ir.Value) -> ir.Value:
        pointer = self.data
        for index, stride in zip(indices, self.strides, strict=False):
            pointer = self.builder.gep(pointer, [self.builder.mul(index, stride)], source_etype=ir.IntType(8))
        return pointer


def _load(builder: ir.IRBuilder, pointer: ir.Value, vector: ir.VectorType) -> ir.Value:
    return builder.load(builder.bitcast(pointer, vector.as_pointer()), align=4)


def _store(builder: ir.IRBuilder, pointer: ir.Value, value: ir.Value) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=4)


def _multiply_add(builder: ir.IRBuilder, left: ir.Value, right: ir.Value, addend: ir.Value) -> ir.Value:
    return builder.fadd(builder.fmul(left, right, flags=["contract"]), addend, flags=["contract"])


@_declare_intrinsic
def copy_values(
    typing_context: Any, source: Any, source_index: Any, target: Any, target_index: Any, count: Any
) -> tuple:
    """In a kernel: copy a constant `count` of values between contiguous 1-D arrays with a few vector moves."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Sequence[ir.Value]) -> None:
        source, target = (
            _Array(context, builder, signature.args[i], arguments[i]).get_pointer(arguments[i + 1]) for i in (0, 2)
        )
        cgutils.raw_memcpy(builder, target, source, arguments[4], itemsize=4)

    return types.void(source, types.int64, target, types.int64, types.int64), generate


@_declare_intrinsic
def multiply_matrices(typing_context: Any, left: Any, right: Any, out: Any, accumulate: Any) -> tuple:
    """In a kernel: `out = left @ right`, or `+=` with `accumulate`.

    The shape of `out` is a multiple of (`BLOCK_ROWS`, `BLOCK_COLUMNS`). Rows of `right` and `out` are contiguous.
    """

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Sequence[ir.Value]) -> None:
        left, right, out = (_Array(context, builder, signature.args[i], arguments[i]) for i in range(3))
        vector = ir.VectorType(_FLOAT, BLOCK_COLUMNS)
        first_lane = ir.VectorType(ir.IntType(32), BLOCK_COLUMNS)(None)
        accumulators = [cgutils.alloca_once(builder, vector) for _ in range(BLOCK_ROWS)]
        with (
            cgutils.for_range_slice(builder, _INDEX(0), out.shape[1], _INDEX(BLOCK_COLUMNS)) as (column, _),
            cgutils.for_range_slice(builder, _INDEX(0), out.shape[0], _INDEX(BLOCK_ROWS)) as (first_row, _),
        ):
            rows = {builder.add(first_row, _INDEX(i)): total for i, total in enumerate(accumulators)}
            for total in accumulators:
                builder.store(vector(None), total)
            with cgutils.for_range(builder, right.shape[0]) as loop:
                values = _load(builder, right.get_pointer(loop.index, column), vector)
                for row, total in rows.items():
                    factor = _load(builder, left.get_pointer(row, loop.index), ir.VectorType(_FLOAT, 1))
                    factors = builder.shuffle_vector(factor, factor, first_lane)
                    builder.store(_multiply_add(builder, factors, values, builder.load(total)), total)
            for row, total in rows.items():
                pointer = out.get_pointer(row, column)
                with builder.if_then(arguments[3]):
                    builder.store(builder.fadd(builder.load(total), _load(builder, pointer, vector)), total)
                _store(builder, pointer, builder.load(total))

    return types.void(left, right, out, types.boolean), generate


def build_tile_transform(matrix: np.ndarray) -> Kernel:
    """Return `transform(source, source_origin, target, target_origin)` for use in a kernel.

    It writes `matrix @ tile @ matrix.T` for each channel. Both arrays are [N, H, W, C], with C contiguous and a
    multiple of 8. An origin is the tile's (n, top, left), where pixels outside the array read as 0 and are not written,
    or n alone if the tile is all of `array[n]`.
    """
    vector = ir.VectorType(_FLOAT, _TRANSFORM_LANES)

    def multiply(builder: ir.IRBuilder, values: Sequence[ir.Value]) -> list[ir.Value]:
        results = []
        for row in matrix:
            total = vector([-0.0] * _TRANSFORM_LANES)  # the identity of addition, which LLVM folds away
            for index in sorted(np.flatnonzero(row).tolist(), key=lambda index: row[index] != 1):
                total = _multiply_add(builder, vector([float(row[index])] * _TRANSFORM_LANES), values[index], total)
            results.append(total)
        return results

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Sequence[ir.Value]) -> None:
        source, target = (_Array(context, builder, signature.args[i], arguments[i]) for i in (0, 2))

        def get_pointer(array: _Array, origin: ir.Value, i: int, j: int, outside: ir.Value) -> ir.Value:
            if origin.type == _INDEX:
                return builder.gep(array.get_pointer(origin, _INDEX(i), _INDEX(j)), [channel])
            n, top, left = cgutils.unpack_tuple(builder, origin)
            y, x = builder.add(top, _INDEX(i)), builder.add(left, _INDEX(j))
            is_inside = builder.and_(
                builder.icmp_unsigned("<", y, array.shape[1]), builder.icmp_unsigned("<", x, array.shape[2])
            )
            pointer = builder.gep(array.get_pointer(n, y, x), [channel])
            return builder.select(is_inside, pointer, builder.bitcast(outside, pointer.type))

        zeros, discarded = (cgutils.alloca_once_value(builder, vector(None)) for _ in range(2))
        size = range(matrix.shape[1])
        with cgutils.for_range_slice(builder, _INDEX(0), source.shape[3], _INDEX(_TRANSFORM_LANES)) as (channel, _):
            rows = [
                multiply(
                    builder, [_load(builder, get_pointer(source, arguments[1], i, j, zeros), vector) for j in size]
                )
                for i in size
            ]
            for j, column in enumerate(zip(*rows, strict=True)):
                for i, value in enumerate(multiply(builder, column)):
                    _store(builder, get_pointer(target, arguments[3], i, j, discarded), value)

    @_declare_intrinsic
    def transform(typing_context: Any, source: Any, source_origin: Any, target: Any, target_origin: Any) -> tuple:
        return types.void(source, source_origin, target, target_origin), generate

    return transform
