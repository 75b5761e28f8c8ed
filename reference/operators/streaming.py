"""Layers that hand a state from one call to the next."""

import math

import numpy as np

from ..approx import Approx, Undefined, join
from ..dtypes import FLOAT32
from ..evaluation import operator
from ..latitude import precision
from .activations import swish
from .attention import appended, merge_heads, share_heads, split_heads


@operator("LinearAttention")
def linear_attention(
    query: Approx,
    key: Approx,
    value: Approx,
    past: Approx | None = None,
    decay: Approx | None = None,
    beta: Approx | None = None,
    *,
    update_rule: str,
    q_num_heads: int,
    kv_num_heads: int,
    scale: float,
    chunk_size: int,
    v_num_heads: int = 0,
    version: int,
) -> tuple[Approx, ...]:
    if (decay is None) == ("gated" in update_rule) or (beta is None) == ("delta" in update_rule):
        raise Undefined("decay and beta do not fit the update rule")
    heads, state_type = v_num_heads or kv_num_heads, (past or query).dtype
    # Version 27 does not say in which type the state is kept.
    inner = FLOAT32 if version >= 29 else max(query.dtype, state_type, key=lambda dtype: precision(dtype).unit)

    def unpacked(x: Approx, count: int, wanted: int = heads) -> Approx:
        return share_heads(split_heads(x.cast(inner), count), wanted)

    q, k, v = unpacked(query, q_num_heads, max(heads, q_num_heads)), unpacked(key, kv_num_heads), unpacked(value, heads)
    gains, rates = decay and unpacked(decay, heads).exp(), beta and unpacked(beta, beta.shape[2])
    state = Approx(np.zeros((*k.shape[:2], k.shape[3], v.shape[3])), inner) if past is None else past.cast(inner)
    history = [state]
    for t in range(k.shape[2]):
        now, row = k[:, :, t, None], v[:, :, t, None]
        state = state if gains is None else state * gains[:, :, t, :, None]
        row = row if rates is None else rates[:, :, t, None] * (row - now @ state)
        history.append(state := state + now.transpose((0, 1, 3, 2)) * row)
    states = join(lambda arrays: np.stack(arrays, 2), history)[:, :, 1:]
    y = (q[..., None, :] @ share_heads(states, q.shape[1]))[..., 0, :] * (scale or 1 / math.sqrt(k.shape[3]))
    results = (
        merge_heads(y).cast(query.dtype),
        state.cast(state_type),
        states.transpose((0, 2, 1, 3, 4)).cast(state_type),
    )
    return tuple(result.finite_only() for result in results)


@operator("CausalConvWithState")
def causal_conv_with_state(
    x: Approx,
    weight: Approx,
    bias: Approx | None = None,
    past: Approx | None = None,
    *,
    activation: str,
    dilation: int = 1,
) -> tuple[Approx, Approx]:
    length, taps = x.shape[2], weight.shape[2]
    padded = appended(past or Approx(np.zeros((*x.shape[:2], (taps - 1) * dilation)), x.dtype), x)
    windows = padded[..., np.arange(length)[:, None] + np.arange(taps) * dilation]
    z = (windows @ weight.transpose((0, 2, 1)))[..., 0]
    z = z if bias is None else z + bias[:, None].as_term(taps)
    return (z if activation == "none" else swish(z, alpha=1)).finite_only(), padded[..., length:]
