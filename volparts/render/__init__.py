"""Two rasterisers behind one interface: which triangle does each pixel see?"""

from collections.abc import Callable
from importlib.util import find_spec

from torch import Tensor

from volparts.errors import VolpartsError
from volparts.render import pytorch3d_raster, torch_raster
from volparts.render.hits import Hits, intersect

__all__ = ["Hits", "Rasterizer", "choose_renderer", "intersect", "rasterizer"]

# (vertices [b v 3] in the camera's frame, triangles [f 3], K [b 3 3], (width, height)) -> [b h w], -1 for none
Rasterizer = Callable[[Tensor, Tensor, Tensor, tuple[int, int]], Tensor]


def choose_renderer(name: str) -> str:
    """Resolve `auto`, and refuse a renderer that cannot run."""
    if name not in ("auto", "pytorch3d", "torch"):
        raise VolpartsError(f"renderer must be auto, pytorch3d or torch, not {name}")
    installed = find_spec("pytorch3d") is not None
    if name == "pytorch3d" and not installed:
        raise VolpartsError(
            "pytorch3d is not installed: follow https://github.com/facebookresearch/pytorch3d/blob/main/INSTALL.md "
            "or use renderer=torch"
        )
    return "pytorch3d" if installed and name != "torch" else "torch"


def rasterizer(name: str) -> Rasterizer:
    return pytorch3d_raster.rasterize if choose_renderer(name) == "pytorch3d" else torch_raster.rasterize
