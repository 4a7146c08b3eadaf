"""A vision transformer that takes images of any size, a tile at a time."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from unidist.models.dense.architecture import TILE

LAYERS = 4  # evenly spaced ones, up to the last. Early layers know where edges are, and late ones what things are.


class VisionTransformer(nn.Module):
    """`network` is transformers' model, which may wrap one of timm's. The statistics are of RGB values from 0 to 1."""

    def __init__(self, network: Any, mean: Sequence[float], deviation: Sequence[float]) -> None:
        super().__init__()
        self.network = network
        self.pixel_mean, self.pixel_deviation = 255.0 * torch.tensor(mean), 255.0 * torch.tensor(deviation)
        of_timm = getattr(network, "timm_model", None)
        self.patch: int = of_timm.patch_embed.patch_size[0] if of_timm else network.config.patch_size
        self.width: int = of_timm.embed_dim if of_timm else network.config.hidden_size
        if not of_timm:
            transformers.AttentionInterface.register("by_head", _attention)
            network.set_attn_implementation("by_head")
        must_be_told = "interpolate_pos_encoding" in inspect.signature(network.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if must_be_told else {}

    def padded(self, pixels: Tensor) -> Tensor:
        """Pad (images, 3, H, W) on the right and below, so that equal tiles of whole patches cover them."""
        (rows, tile_height), (columns, tile_width) = map(self._tiling, pixels.shape[2:])
        right, below = columns * tile_width - pixels.shape[3], rows * tile_height - pixels.shape[2]
        return functional.pad(pixels, (0, right, 0, below))

    def forward(self, padded: Tensor) -> Tensor:
        """Return the normalised features of some layers, (images, LAYERS * width, H / patch, W / patch).

        The tiles' features are put side by side again, so the head sees an object on a seam as one.
        """
        (rows, height), (columns, width) = map(self._tiling, padded.shape[2:])
        tiles = padded.reshape(-1, 3, rows, height, columns, width).permute(0, 2, 4, 1, 3, 5)
        grid = self._features(tiles.reshape(-1, 3, height, width))
        height, width = height // self.patch, width // self.patch
        channels = LAYERS * self.width
        joined = grid.reshape(-1, rows, columns, height, width, channels).transpose(2, 3)
        return joined.reshape(-1, rows * height, columns * width, channels).permute(0, 3, 1, 2)

    def _tiling(self, side: int) -> tuple[int, int]:
        """Return the number of tiles along a side, and their length in pixels."""
        tiles = _divided_up(side, TILE // self.patch * self.patch)
        return tiles, _divided_up(side, tiles * self.patch) * self.patch

    def _features(self, tiles: Tensor) -> Tensor:
        """Return (tiles, patches, LAYERS * width)."""
        with _WithoutAntialiasing():
            states = self.network(pixel_values=tiles, output_hidden_states=True, **self._options).hidden_states
        chosen = [states[(len(states) - 1) * layer // LAYERS] for layer in range(1, LAYERS + 1)]
        if chosen[0].ndim == 4:  # timm gives maps, and transformers tokens, with its class token and registers first.
            chosen = [state.flatten(2).transpose(1, 2) for state in chosen]
        patches = (tiles.shape[2] // self.patch) * (tiles.shape[3] // self.patch)
        return torch.cat([functional.layer_norm(state[:, -patches:], (self.width,)) for state in chosen], dim=2)


class _WithoutAntialiasing(TorchFunctionMode):
    """Some networks resize their table of positions with antialiasing, which torch cannot write to an ONNX file."""

    def __torch_function__(self, function: Any, _: Any, arguments: Any = (), options: Any = None) -> Any:
        if function is functional.interpolate:
            options = options | {"antialias": False}
        return function(*arguments, **(options or {}))


def _attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    """Attend from (tiles, heads, tokens, width) to (tiles, tokens, heads, width).

    torch's fused kernel gains nothing from AVX512-BF16. Plain products do, and one head's stay in the CPU's cache.
    """
    if not query.is_cpu or not torch.is_autocast_enabled("cpu") or module.training:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    heads = zip((query * options["scaling"]).flatten(0, 1), key.flatten(0, 1), value.flatten(0, 1), strict=True)
    attended = torch.stack([(queries @ keys.T).softmax(dim=1) @ values for queries, keys, values in heads])
    return attended.view(query.shape).transpose(1, 2).contiguous(), None


def _divided_up(number: int, divisor: int) -> int:
    """Round a quotient up. Tracing makes both tensors, and ONNX divides only positive ones as Python does."""
    return (number + divisor - 1) // divisor
