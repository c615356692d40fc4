"""The oversegmentation, as a graph of regions and the strength of the borders between them."""

import heapq
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from volparts.cues import Cues

MOST_REGIONS = 120
FRAME_STRENGTH = 0.45  # the picture's edge may or may not be a face's


class Regions(NamedTuple):
    picture: Int[np.ndarray, "h w"]
    area: Float[np.ndarray, " r"]
    foreground: Float[np.ndarray, " r"]  # summed over the region
    length: Float[np.ndarray, "r r"]  # of each border; on the diagonal, of that with the picture's edge
    strength: Float[np.ndarray, "r r"]  # summed along each border
    merges: Bool[np.ndarray, "m r"]  # the unions met while erasing borders, the weakest first


def oversegment(cues: Cues) -> Regions:
    picture, edges = cues.superpixels.numpy(), cues.edges.numpy()
    picture = np.unique(picture, return_inverse=True)[1].reshape(picture.shape)
    count = int(picture.max()) + 1
    order = _merge_order(count, *_borders(picture, edges))

    early = max(count - MOST_REGIONS, 0)
    roots = np.arange(count)
    for kept, absorbed in reversed(order[:early]):
        roots[absorbed] = roots[kept]
    _, renamed = np.unique(roots, return_inverse=True)
    picture, count = renamed[picture], count - early

    members, merges = np.eye(count, dtype=bool), np.zeros((count - 1, count), bool)
    for row, (kept, absorbed) in enumerate(order[early:]):
        merges[row] = members[renamed[kept]] = members[renamed[kept]] | members[renamed[absorbed]]

    length, strength = np.zeros((2, count, count))
    pairs, *values = _borders(picture, edges)
    framed = np.bincount(np.concatenate([picture[[0, -1]].ravel(), picture[:, [0, -1]].ravel()]), minlength=count)
    for matrix, value, diagonal in zip((length, strength), values, (framed, FRAME_STRENGTH * framed), strict=True):
        matrix[pairs[:, 0], pairs[:, 1]] = matrix[pairs[:, 1], pairs[:, 0]] = value
        np.fill_diagonal(matrix, diagonal)
    area, foreground = np.bincount(picture.ravel()), np.bincount(picture.ravel(), cues.foreground.numpy().ravel())
    return Regions(picture, area.astype(float), foreground, length, strength, merges)


def _borders(
    picture: Int[np.ndarray, "h w"], edges: Float[np.ndarray, "h w"]
) -> tuple[Int[np.ndarray, "b 2"], Int[np.ndarray, " b"], Float[np.ndarray, " b"]]:
    """Neighbouring regions, and their border's length and summed strength."""
    count, keys, values = picture.max() + 1, [], []
    for one, other in [(np.s_[1:, :], np.s_[:-1, :]), (np.s_[:, 1:], np.s_[:, :-1])]:
        differ = picture[one] != picture[other]
        a, b = picture[one][differ], picture[other][differ]
        keys.append(np.minimum(a, b) * count + np.maximum(a, b))
        values.append(np.maximum(edges[one][differ], edges[other][differ]))
    unique, border, lengths = np.unique(np.concatenate(keys), return_inverse=True, return_counts=True)
    return np.stack(np.divmod(unique, count), 1), lengths, np.bincount(border, np.concatenate(values))


def _merge_order(
    count: int, pairs: Int[np.ndarray, "b 2"], lengths: Int[np.ndarray, " b"], strengths: Float[np.ndarray, " b"]
) -> list[tuple[int, int]]:
    """(kept, absorbed) as the border of least mean strength is erased, again and again."""
    borders: list[dict[int, tuple[float, float]]] = [{} for _ in range(count)]
    heap = []
    for (a, b), length, strength in zip(pairs.tolist(), lengths.tolist(), strengths.tolist(), strict=True):
        borders[a][b] = borders[b][a] = (length, strength)
        heap.append((strength / length, a, b, length))
    heapq.heapify(heap)
    order = []
    while heap:
        _, a, b, length = heapq.heappop(heap)
        if borders[a].get(b, (0,))[0] != length:  # the border has grown or gone since it was queued
            continue
        kept, absorbed = (a, b) if len(borders[a]) >= len(borders[b]) else (b, a)
        order.append((kept, absorbed))
        for other, (length, strength) in borders[absorbed].items():
            del borders[other][absorbed]
            if other != kept:
                had_length, had_strength = borders[kept].get(other, (0, 0))
                length, strength = length + had_length, strength + had_strength
                borders[kept][other] = borders[other][kept] = (length, strength)
                heapq.heappush(heap, (strength / length, kept, other, length))
        borders[absorbed] = {}
    return order
