"""The frozen DINOv2-small under the learned cues."""

import errno
import json
import math
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import safetensors.torch
import torch
from jaxtyping import Float, Int8
from torch import Tensor, nn
from torch.nn import functional

from volparts.common.devices import mixed_precision
from volparts.common.errors import VolpartsError
from volparts.common.files import file_digest
from volparts.common.host import to_device
from volparts.cues.attention import attend
from volparts.cues.padding import Padding

REPOSITORY = "facebook/dinov2-small"
REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
FILES = ("config.json", "model.safetensors")
CELL = 16  # pixels of the working picture to each of the backbone's patches
LAYERS = 4  # evenly spaced, from which the tokens are taken
TOKEN_STEP = 1 / 16  # the tokens' unit, in which 8 bits hold them well enough for a training cache
MEAN = (0.485, 0.456, 0.406)  # of the pictures that the backbone learned from
SPREAD = (0.229, 0.224, 0.225)


def locate_backbone(folder: str | Path | None = None) -> Path:
    """Return the folder with the backbone's files: the user's, or Hugging Face's cache, filled on first use."""
    if folder is not None:
        path = Path(folder).expanduser()
        if missing := [name for name in FILES if not (path / name).is_file()]:
            raise VolpartsError(f"backbone={folder} lacks {missing[0]}; cues=classic needs no backbone")
        return path
    from huggingface_hub import constants, hf_hub_download

    try:
        paths = [Path(hf_hub_download(REPOSITORY, name, revision=REVISION)) for name in FILES]
    except Exception as error:  # the hub's errors share no base class with those of its HTTP client
        # Errors of the network are OSErrors too, but name no file.
        if isinstance(error, OSError) and (error.filename or error.errno in (errno.ENOSPC, errno.EDQUOT)):
            raise VolpartsError(
                f"cannot keep the backbone in {constants.HF_HUB_CACHE} ({error.strerror}). "
                "Set HF_HOME to a folder that can be written, give backbone=DIR, or use cues=classic"
            ) from error
        raise VolpartsError(
            f"cannot get the backbone {REPOSITORY} from Hugging Face ({type(error).__name__}). "
            "Connect and try again, give backbone=DIR, or use cues=classic, which works offline"
        ) from error
    return paths[0].parent


def fingerprint(folder: Path) -> str:
    return file_digest(folder / FILES[1])


def token_channels(folder: Path) -> int:
    return LAYERS * json.loads((folder / FILES[0]).read_bytes())["hidden_size"]


class Backbone(nn.Module):
    """DINOv2, written out so that pictures of different sizes can share a pass and still give their own tokens."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        config = json.loads((folder / FILES[0]).read_bytes())
        stored = safetensors.torch.load_file(folder / FILES[1])
        self.patch = config["patch_size"]
        # The pictures' normalisation is folded into the first layer.
        weight = stored["embeddings.patch_embeddings.projection.weight"] / torch.tensor(SPREAD)[:, None, None]
        self.embedding = _frozen(weight)
        self.bias = _frozen(
            stored["embeddings.patch_embeddings.projection.bias"] - weight.sum((2, 3)) @ torch.tensor(MEAN)
        )
        positions = stored["embeddings.position_embeddings"][0]
        self.summary = _frozen(stored["embeddings.cls_token"][0] + positions[:1])
        self.positions = _frozen(positions[1:].unflatten(0, (math.isqrt(len(positions)), -1)))
        self.blocks = nn.ModuleList(_Block(config, stored, n) for n in range(config["num_hidden_layers"]))

    def forward(
        self, images: Float[Tensor, "b 3 h w"], padding: Padding | None = None
    ) -> Float[Tensor, "b h/16 w/16 channels"]:
        """Return patch tokens in units of TOKEN_STEP, for pictures in [0, 1]."""
        grid = [side // CELL for side in images.shape[2:]]
        padding = padding or Padding(np.tile(grid, (len(images), 1)), images.device)
        pixels = functional.interpolate(images, [side * self.patch for side in grid], mode="bilinear")
        down, across = (
            to_device([_resampling(len(self.positions), count, side) for count in cells], images.device)
            for cells, side in zip(padding.cells.T, grid, strict=True)
        )
        positions = across[:, None] @ (down @ self.positions.flatten(1)).unflatten(2, self.positions.shape[1:])
        with mixed_precision(images.device):
            patches = functional.conv2d(pixels, self.embedding, self.bias, self.patch).permute(0, 2, 3, 1) + positions
            tokens = torch.cat([self.summary.expand(len(images), -1, -1), padding.pack(patches)], 1)
            taken = []
            keys = padding.keys(extra=1)
            for number, block in enumerate(self.blocks, 1):
                tokens = block(tokens, keys)
                taken += [tokens[:, 1:]] * sum(number == len(self.blocks) * (n + 1) // LAYERS for n in range(LAYERS))
        normalised = functional.layer_norm(torch.stack(taken, 2).float(), tokens.shape[-1:]).flatten(2)
        return padding.unpack((normalised / TOKEN_STEP).clamp(-127, 127))


class _Block(nn.Module):
    def __init__(self, config: dict[str, Any], stored: dict[str, Tensor], number: int) -> None:
        super().__init__()
        self.heads = config["num_attention_heads"]
        self.epsilon = config["layer_norm_eps"]
        names = {
            "norm1": ["norm1"],
            "project": [f"attention.attention.{part}" for part in ("query", "key", "value")],
            "merge": ["attention.output.dense"],
            "norm2": ["norm2"],
            "expand": ["mlp.fc1"],
            "shrink": ["mlp.fc2"],
        }
        self.weight, self.bias = (
            nn.ParameterDict(
                {
                    name: _frozen(torch.cat([stored[f"encoder.layer.{number}.{key}.{kind}"] for key in keys]))
                    for name, keys in names.items()
                }
            )
            for kind in ("weight", "bias")
        )
        for name, scale in (("merge", "layer_scale1"), ("shrink", "layer_scale2")):
            factors = stored[f"encoder.layer.{number}.{scale}.lambda1"]
            self.weight[name] = _frozen(self.weight[name] * factors[:, None])
            self.bias[name] = _frozen(self.bias[name] * factors)

        self._halves: dict[tuple[str, torch.device], tuple[Tensor, Tensor]] = {}

    def _cast(self, name: str) -> tuple[Tensor, Tensor]:
        """Return a linear layer's weights. Autocast would convert frozen ones afresh in every pass."""
        weight = self.weight[name]
        bias = self.bias[name]
        if weight.requires_grad or not torch.is_autocast_enabled(weight.device.type):
            self._halves.clear()
            return weight, bias
        if (name, weight.device) not in self._halves:
            self._halves[name, weight.device] = weight.bfloat16(), bias.bfloat16()
        return self._halves[name, weight.device]

    def forward(self, tokens: Float[Tensor, "b n c"], keys: Float[Tensor, "b 1 1 n"] | None) -> Float[Tensor, "b n c"]:
        def linear(name: str, values: Tensor) -> Tensor:
            return functional.linear(values, *self._cast(name))

        def norm(name: str) -> Tensor:
            return functional.layer_norm(tokens, tokens.shape[-1:], self.weight[name], self.bias[name], self.epsilon)

        tokens = tokens + linear("merge", attend(linear("project", norm("norm1")), self.heads, keys))
        return tokens + linear("shrink", functional.gelu(linear("expand", norm("norm2"))))


def quantised(tokens: Float[Tensor, "*n"]) -> Int8[Tensor, "*n"]:
    """Round tokens to 8 bits, for a cache."""
    return tokens.round().to(torch.int8)


def _frozen(values: Tensor) -> nn.Parameter:
    return nn.Parameter(values.clone(), requires_grad=False)  # a view would keep the whole file in memory


@cache
def _resampling(before: int, after: int, padded: int) -> Float[np.ndarray, "padded before"]:
    """Make the matrix that resizes one axis of the position embeddings, bicubically."""
    matrix = cv2.resize(np.eye(before, dtype=np.float32), (before, int(after)), interpolation=cv2.INTER_CUBIC)
    return np.pad(matrix, ((0, padded - after), (0, 0)))
