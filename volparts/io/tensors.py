"""Checking the tensors that `Model.predict` takes."""

from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from volparts.common.errors import VolpartsError
from volparts.geometry import Camera, Cameras
from volparts.io.depth import read_depth
from volparts.io.prompts import read_prompts
from volparts.placement.given import Given
from volparts.placement.scale import check_camera


def checked_images(images: Any, device: torch.device) -> Float[Tensor, "B 3 H W"]:
    if not isinstance(images, Tensor) or not images.is_floating_point():
        raise VolpartsError(f"images must be a float tensor, not {getattr(images, 'dtype', type(images))}")
    if images.ndim != 4 or images.shape[1] != 3 or not images.numel():
        raise VolpartsError(f"images must have the shape [B, 3, H, W], not {list(images.shape)}")
    # A tensor from inference mode cannot take part in the gradients that the CRF needs, but a copy can.
    images = images.to(device, torch.float32, copy=images.is_inference())
    low, high = torch.stack(images.detach().aminmax()).tolist()
    if not -0.5 <= low <= high <= 1.5:
        raise VolpartsError(f"images must lie in 0..1, and not be normalised, but these span {low:g}..{high:g}")
    return images


def checked_cameras(K: Any, count: int, size: tuple[int, int], cropped: bool, device: torch.device) -> Cameras:
    """Make the cameras of so many images, from one K for all or one for each."""
    K = torch.as_tensor(K).to(device, torch.float32, copy=True)
    if K.shape not in ((3, 3), (count, 3, 3)):
        raise VolpartsError(f"K must have the shape [{count}, 3, 3], not {list(K.shape)}")
    K = K.expand(count, 3, 3)
    return Cameras(K, [Camera.from_opencv(matrix, None, size, cropped=cropped) for matrix in K.numpy(force=True)])


def given_with_tensors(cameras: Sequence[Camera], depth: Any, mask: Any) -> list[Given]:
    """Read a depth and a mask for each image. An image whose depth or mask is all 0 has none."""
    size = cameras[0].size
    expected = [len(cameras), *size[::-1]]
    for name, values in (("depth", depth), ("mask", mask)):
        if values is not None and not (isinstance(values, Tensor) and list(values.shape) == expected):
            found = list(values.shape) if isinstance(values, Tensor) else type(values).__name__
            raise VolpartsError(f"{name} must be a tensor of the shape {expected}, not {found}")
    if depth is not None:
        check_camera(cameras[0])
        if not depth.is_floating_point():
            raise VolpartsError(f"depth must be floats in metres, not {depth.dtype}")

    def read(number: int) -> Given:
        has_depth = depth is not None and (depth[number] > 0).any()
        prompts = read_prompts(size, mask=mask[number]) if mask is not None and mask[number].any() else []
        return Given(
            depth=read_depth(depth[number], size, 1) if has_depth else None,
            prompts=tuple(prompt._replace(place=place) for place, prompt in enumerate(prompts)),
        )

    return [read(number) for number in range(len(cameras))]
