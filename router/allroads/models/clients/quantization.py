"""8-bit weights for a model on a CPU, where generation is limited by how fast the weights can be read."""

import ctypes
import mmap
import sys
from typing import Any

import torch

# The kernel reads a row of weights in whole vectors.
_VECTOR = 32
# Above this many tokens at once, it pays to turn the weights into floats.
_FEW_TOKENS = 12
# This many rows of floats fit in the processor's cache.
_BLOCK_ROWS = 256
_MADV_PAGEOUT = 21


def use_8_bits(model: Any) -> None:
    """Make a model's linear layers compute with 8-bit copies of their weights."""
    for layer in model.modules():
        if type(layer) is torch.nn.Linear and layer.in_features % _VECTOR == 0:
            layer.forward = _Linear(layer.weight.detach(), layer.bias)
            _page_out(layer.weight)


class _Linear:
    """A linear layer with 8-bit weights and a scale for each row. Activations keep their 16 bits."""

    def __init__(self, weight: Any, bias: Any) -> None:
        self._bias = bias
        self._weight = torch.empty(weight.shape, dtype=torch.int8)
        self._scales = torch.empty(len(weight), dtype=torch.bfloat16)
        for rows, rounded, scales in zip(*map(_blocks, (weight, self._weight, self._scales)), strict=True):
            floats = rows.to(torch.float32, copy=True)
            scales.copy_((floats.abs().amax(1) / 127).clamp_(min=1e-12))
            rounded.copy_(floats.div_(scales.float()[:, None]).round_().clamp_(-127, 127))

    def __call__(self, values: Any) -> Any:
        tokens = values.reshape(-1, values.shape[-1])
        if len(tokens) <= _FEW_TOKENS:
            result = torch._weight_int8pack_mm(tokens.bfloat16().contiguous(), self._weight, self._scales)
        else:
            tokens, floats = tokens.float(), torch.empty(_BLOCK_ROWS, tokens.shape[1])
            parts = [tokens @ floats[: len(rows)].copy_(rows).T for rows in _blocks(self._weight)]
            result = torch.cat(parts, 1) * self._scales
        result = result if self._bias is None else result + self._bias
        return result.to(values.dtype).reshape(*values.shape[:-1], -1)


def _blocks(rows: Any) -> Any:
    return rows.split(_BLOCK_ROWS)


def _page_out(weight: Any) -> None:
    """Free the memory of the original weights. They are mapped from a file, so Linux can reload them."""
    if sys.platform == "linux":
        into_page = weight.data_ptr() % mmap.PAGESIZE
        start, length = weight.data_ptr() - into_page, weight.nbytes + into_page
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), _MADV_PAGEOUT)
