"""Describes a tensor to Hopper's copy engine, the tensor memory accelerator (TMA)."""

import ctypes
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

ENCODED_BYTES = 128
ROW_BYTES = 128  # of a box: the width of the widest swizzle
MAX_ROWS = 256


def tma_can_copy(tensor: Tensor) -> bool:
    """The copy engine wants contiguous rows that start on multiples of 16 bytes."""
    *outer, inner = tensor.stride()
    aligned = all(stride > 0 and stride * tensor.itemsize % 16 == 0 for stride in outer)
    return inner == 1 and aligned and tensor.data_ptr() % 16 == 0


class TensorMap(NamedTuple):
    """The argument for a `const __grid_constant__ CUtensorMap` parameter.

    A copy moves a box of `rows` rows of 128 bytes, from the last two dimensions of a 16-bit
    tensor, and swizzles it in shared memory. Loads give zeros past the tensor's edges, and stores
    stop there.
    """

    tensor: Tensor
    rows: int

    @property
    def device(self) -> torch.device:
        return self.tensor.device

    def check(self) -> None:
        x = self.tensor
        if x.itemsize != 2 or not 2 <= x.ndim <= 5 or not tma_can_copy(x):
            raise ValueError(
                "A TensorMap needs a 16-bit tensor of 2 to 5 dimensions, with contiguous rows that "
                f"start on multiples of 16 bytes; got {x.dtype} with strides {x.stride()}."
            )
        if not 1 <= self.rows <= MAX_ROWS:
            raise ValueError(f"A TensorMap's box has 1 to {MAX_ROWS} rows; got {self.rows}.")

    def encoded(self) -> bytes:
        x = self.tensor
        return _encode(x.data_ptr(), x.shape, x.stride(), self.rows)


@lru_cache(maxsize=1024)  # PyTorch hands out the same addresses again and again
def _encode(address: int, shape: tuple[int, ...], strides: tuple[int, ...], rows: int) -> bytes:
    from cuda.bindings import driver

    from warpup.runtime.gpu_module import checked

    rank = len(shape)
    encoded = checked(
        driver.cuTensorMapEncodeTiled(  # it lists the innermost dimension first
            driver.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_UINT16,
            rank,
            address,
            [driver.cuuint64_t(size) for size in shape[::-1]],
            [driver.cuuint64_t(2 * stride) for stride in strides[-2::-1]],
            [driver.cuuint32_t(size) for size in (ROW_BYTES // 2, rows, 1, 1, 1)[:rank]],
            [driver.cuuint32_t(1)] * rank,
            driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
            driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    )
    return ctypes.string_at(encoded.getPtr(), ENCODED_BYTES)
