"""The frozen DINOv2-small under the learned cues."""

import json
from pathlib import Path
from typing import cast

import torch
from jaxtyping import Float, Int8
from torch import Tensor, nn

from volparts.devices import has_fast_bfloat16, mixed_precision
from volparts.errors import VolpartsError
from volparts.files import file_digest

REPOSITORY = "facebook/dinov2-small"
REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
FILES = ("config.json", "model.safetensors")
CELL = 16  # pixels of the working picture to each of the backbone's patches
LAYERS = 4  # evenly spaced, from which the tokens are taken
TOKEN_STEP = 1 / 16  # tokens are kept in 8 bits, so that they are cheap to move and to cache


def locate_backbone(folder: str | Path | None = None) -> Path:
    """The folder with the backbone's files: the user's, or Hugging Face's cache, filled on first use."""
    if folder is not None:
        path = Path(folder).expanduser()
        if missing := [name for name in FILES if not (path / name).is_file()]:
            raise VolpartsError(f"backbone={folder} lacks {missing[0]}; cues=classic needs no backbone")
        return path
    from huggingface_hub import hf_hub_download

    try:
        paths = [Path(hf_hub_download(REPOSITORY, name, revision=REVISION)) for name in FILES]
    except Exception as error:  # the hub's errors share no base class with those of its HTTP client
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
    def __init__(self, folder: Path, device: torch.device) -> None:
        super().__init__()
        from transformers import Dinov2Model  # slow to import, and classic cues do without
        from transformers.utils import logging

        logging.disable_progress_bar()
        attention = "eager" if device.type == "cpu" else "sdpa"  # the fused kernel is the slower one on a CPU
        self.vit = Dinov2Model.from_pretrained(folder, use_safetensors=True, attn_implementation=attention)
        self.mean = nn.Buffer(torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1))
        self.spread = nn.Buffer(torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1))
        self.eval().requires_grad_(False).to(device)
        if has_fast_bfloat16(device):  # or autocast would convert the weights on every call
            for layer in self.modules():
                if isinstance(layer, nn.Linear):
                    layer.bfloat16()
        self.patch = cast(int, self.vit.config.patch_size)

    @torch.no_grad()
    def forward(self, images: Float[Tensor, "b 3 h w"]) -> Int8[Tensor, "b h/16 w/16 channels"]:
        """Patch tokens, for pictures in [0, 1]."""
        config, grid = self.vit.config, [side // CELL for side in images.shape[2:]]
        pixels = nn.functional.interpolate(images, [side * self.patch for side in grid], mode="bilinear")
        with mixed_precision(images.device):
            states = self.vit((pixels - self.mean) / self.spread, output_hidden_states=True).hidden_states
        layers = torch.stack([states[config.num_hidden_layers * (n + 1) // LAYERS][:, 1:] for n in range(LAYERS)], 2)
        tokens = nn.functional.layer_norm(layers.float(), layers.shape[-1:]).flatten(2).unflatten(1, grid)
        return (tokens / TOKEN_STEP).round().clamp(-127, 127).to(torch.int8)
