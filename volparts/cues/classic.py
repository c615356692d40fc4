"""Cues with nothing to download: colour edges and colour superpixels, as in the paper."""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float
from skimage.segmentation import watershed
from torch import Tensor, nn

from volparts.cues.batch import CueBatch
from volparts.cues.maps import Cues
from volparts.cues.views import View
from volparts.geometry import Cameras


class ClassicCues(nn.Module):
    """Nothing here is learned, so it runs on the CPU and passes on no gradient."""

    knows_objects = False

    def __init__(self) -> None:
        super().__init__()
        self.anchor = nn.Buffer(torch.zeros(0), persistent=False)  # follows the model to its device

    def forward(
        self, views: Sequence[View], cameras: Cameras | None = None, photos: int = 0, whole: bool = False
    ) -> CueBatch:
        return CueBatch.of([self._cues(view) for view in views], self.anchor.device)

    def _cues(self, view: View) -> Cues[np.ndarray]:
        import kornia  # slow to import, and learned cues do without

        image = (
            view.image.detach().cpu().clamp(0, 1)
            if isinstance(view.image, Tensor)
            else torch.from_numpy(view.image) / 255
        )
        lab = kornia.color.rgb_to_lab(image.permute(2, 0, 1)[None])
        smooth = kornia.filters.gaussian_blur2d(lab, 7, (1.0, 1.0))
        gradient = kornia.filters.spatial_gradient(smooth).square().sum((0, 1, 2)).sqrt()
        # A watershed puts borders on the edges' ridges. Merging by colour would leave slivers along them instead.
        superpixels = watershed((2 * gradient.sqrt()).floor().numpy())
        # An edge must stand out from its surroundings, which shading and fine texture do not.
        around = kornia.filters.gaussian_blur2d(gradient[None, None].clamp_max(3), 17, (4.0, 4.0))[0, 0]
        excess = (gradient - around - 0.15).clamp_min(0)
        edges = excess / (excess + 0.4 + around)
        # Colour cannot tell an outline from a crease, except by whether the foreground ends there.
        foreground = _unlike_the_margin(smooth[0])
        ends = kornia.morphology.gradient(foreground[None, None], torch.ones(5, 5))[0, 0]
        boundary = edges * (2 * ends).clamp_max(1)
        unknown = np.zeros((*edges.shape, 3), np.float32)
        return Cues(
            boundary=boundary.numpy(),
            crease=(edges - boundary).numpy(),
            foreground=foreground.numpy(),
            hidden=unknown[..., 0],
            normals=unknown,
            surface_normals=unknown,
            superpixels=superpixels,
        )


def _unlike_the_margin(lab: Float[Tensor, "3 h w"]) -> Float[Tensor, "h w"]:
    """Foreground is whatever differs in colour from the picture's edge."""
    margin = torch.cat([lab[:, [0, -1], ::8].flatten(1), lab[:, ::8, [0, -1]].flatten(1)], 1)
    distance = torch.cdist(lab.flatten(1).T, margin.T).topk(6, largest=False).values[:, -1].view(lab.shape[1:])
    return distance / (distance + 6)
