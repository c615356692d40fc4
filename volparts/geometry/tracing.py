"""The outlines of many masks at once, in torch, so that they can stay on the device that rendered them."""

import torch
from jaxtyping import Bool, Complex, Int
from torch import Tensor
from torch.nn import functional


def trace_all(masks: Bool[Tensor, "n h w"], count: int) -> Complex[Tensor, "n count"]:
    """The outer contour of each mask's largest piece, clockwise, at equal steps. No mask may be empty."""
    owner, points, following = _cracks(masks)
    loop, remaining = _loops(following, longest=int(owner.bincount().max()))
    swept = (points.conj() * points[following]).imag
    areas = torch.zeros_like(swept).index_add_(0, loop, swept)
    by_area = areas.argsort(stable=True)
    largest = by_area[owner[by_area].argsort(stable=True)][owner.bincount().cumsum(0) - 1]

    preceding = following.argsort()
    for _ in range(2):  # smooth away the stairs
        points = (points[preceding] + 2 * points + points[following]) / 4
    kept = (loop == largest[owner]).nonzero()[:, 0]
    kept = kept[(owner[kept] * len(loop) - remaining[kept]).argsort()]
    starts, steps = points[kept], points[following[kept]] - points[kept]
    lengths = steps.abs().double()
    reached = lengths.cumsum(0)
    ends = functional.pad(reached[owner[kept].bincount().cumsum(0) - 1], (1, 0))
    wanted = torch.lerp(ends[:-1, None], ends[1:, None], (torch.arange(count).to(ends) + 0.01) / count)
    step = torch.searchsorted(reached, wanted)
    return starts[step] + steps[step] * (1 - (reached[step] - wanted) / lengths[step]).float()


def _cracks(masks: Bool[Tensor, "n h w"]) -> tuple[Int[Tensor, " c"], Complex[Tensor, " c"], Int[Tensor, " c"]]:
    """Each side of a pixel that faces out of its mask: which mask, its middle, and the next such side clockwise."""
    padded = functional.pad(masks, (1, 1, 1, 1))
    height, width = padded.shape[1:]
    inside, moves = padded.flatten(), [-width, 1, width, -1]
    keys = torch.cat([4 * (inside & ~inside.roll(-move)).nonzero()[:, 0] + side for side, move in enumerate(moves)])
    keys = keys.sort().values
    pixel, side = keys // 4, keys % 4
    ahead = pixel + keys.new_tensor(moves)[(side + 1) % 4]
    corner = ahead + keys.new_tensor(moves)[side]
    straight_or_right = torch.where(inside[ahead], 4 * ahead + side, 4 * pixel + (side + 1) % 4)
    following = torch.searchsorted(keys, torch.where(inside[corner], 4 * corner + (side - 1) % 4, straight_or_right))
    centres = torch.complex((pixel % width - 1).float(), (pixel // width % height - 1).float())
    return pixel // (width * height), centres + centres.new_tensor([-0.5j, 0.5, 0.5j, -0.5])[side], following


def _loops(following: Int[Tensor, " c"], longest: int) -> tuple[Int[Tensor, " c"], Int[Tensor, " c"]]:
    """The lowest member of each element's loop, and the steps that lead to it, by pointer jumping."""
    lowest, steps = torch.arange(len(following), device=following.device), torch.zeros_like(following)
    for power in range(longest.bit_length()):
        further = lowest[following]
        steps = torch.where(further < lowest, steps[following] + 2**power, steps)
        lowest, following = torch.minimum(lowest, further), following[following]
    return lowest, steps
