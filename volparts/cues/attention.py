"""Multi-head attention, by whichever way is the faster."""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional


def attend(
    projected: Float[Tensor, "b n 3*c"], heads: int, padding: Float[Tensor, "b 1 1 n"] | None, trained: bool = False
) -> Float[Tensor, "b n c"]:
    """Attend, given each token's query, key and value. `padding` is added to the scores."""
    split = projected.unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    padding = None if padding is None else padding.to(projected.dtype)
    if not (projected.is_cpu and (projected.dtype == torch.bfloat16 or trained)):
        return functional.scaled_dot_product_attention(split[0], split[1], split[2], padding).transpose(1, 2).flatten(2)
    # On a CPU, plain products take half the time of the fused kernel in bfloat16, and less still in a backward pass.
    query, key, value = split.flatten(1, 2).contiguous()
    shift = query.new_empty(()) if padding is None else padding.expand(-1, heads, -1, -1).flatten(0, 1)
    scores = shift.baddbmm(query, key.mT, beta=padding is not None, alpha=query.shape[2] ** -0.5)
    return scores.softmax(2).bmm(value).unflatten(0, (-1, heads)).transpose(1, 2).flatten(2)
