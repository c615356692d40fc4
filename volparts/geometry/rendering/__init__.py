"""Two rasterisers behind one interface: which triangle does each pixel see?"""

from collections.abc import Callable
from importlib.util import find_spec

import torch
from torch import Tensor

from volparts.common.errors import VolpartsError
from volparts.geometry.rendering import pytorch3d_raster, torch_raster
from volparts.geometry.rendering.hits import Hits, intersect

__all__ = ["Hits", "Rasterizer", "choose_renderer", "intersect", "rasterizer"]

# (vertices [b v 3] in the camera's frame, triangles [f 3], K [b 3 3], (width, height)) -> [b h w], -1 for none
Rasterizer = Callable[[Tensor, Tensor, Tensor, tuple[int, int]], Tensor]


def choose_renderer(name: str, device: torch.device | str = "cpu") -> str:
    """Resolve `auto`, and refuse a renderer that cannot run on the device."""
    if name not in ("auto", "pytorch3d", "torch"):
        raise VolpartsError(f"renderer must be auto, pytorch3d or torch, not {name}")
    if name == "torch":
        return name
    if (fault := _pytorch3d_fault(device)) and name == "pytorch3d":
        raise VolpartsError(
            f"pytorch3d {fault}: follow https://github.com/facebookresearch/pytorch3d/blob/main/INSTALL.md "
            "or use renderer=torch"
        )
    return "torch" if fault else "pytorch3d"


def rasterizer(name: str) -> Rasterizer:
    return {"pytorch3d": pytorch3d_raster.rasterize, "torch": torch_raster.rasterize}[name]


def _pytorch3d_fault(device: torch.device | str) -> str | None:
    """Only drawing a triangle shows that it was built for this torch and this device."""
    if find_spec("pytorch3d") is None:
        return "is not installed"
    K = torch.eye(3, device=device)[None]
    triangle = torch.arange(3, device=device)[None]
    try:
        pytorch3d_raster.rasterize(K + 1, triangle, K, (8, 8))
    except Exception as error:  # a broken extension may raise anything
        return f"is installed but does not run on {device} ({' '.join(str(error).split())[:200]})"
    return None
