"""Normalizations."""

from ..reference.dtypes import CODES, FLOAT32
from .draw import Draw
from .strategy import NodeSpec, instances, node, tensor
from .values import between, nonnegative, tame


def epsilon(draw: Draw) -> float | None:
    return draw.option(1e-5, 1e-3, 0.1, 1.0, 1e-12)


@instances("InstanceNormalization")
def instance_normalization(draw: Draw) -> NodeSpec:
    shape = draw.shape(min_rank=3)
    per_channel = tensor(shape[1:2], tame)
    return node(tensor(shape), per_channel, per_channel, epsilon=epsilon(draw))


@instances("BatchNormalization")
def batch_normalization(draw: Draw) -> NodeSpec:
    shape = draw.shape(min_rank=1 if draw.version >= 9 else 2, max_rank=5)
    spatial = draw.option(1, 0) if draw.has("spatial") else None
    # Statistics of no samples have no value.
    training = draw.pick((None, None, 0, 1)) if draw.has("training_mode") and 0 not in shape else None
    channels = shape[1:] if spatial == 0 else shape[1:2] or (1,)
    return node(
        tensor(shape),
        tensor(channels, tame),
        tensor(channels, tame),
        tensor(channels),
        tensor(channels, draw.pick((between(0.01, 4), nonnegative))),
        epsilon=epsilon(draw),
        momentum=draw.option(0.5, 0.99, 0.0),
        spatial=spatial,
        training_mode=training,
        outputs=3 if training else 1,
    )


@instances("LayerNormalization")
def layer_normalization(draw: Draw) -> NodeSpec:
    shape = draw.shape(min_rank=1, max_rank=5)
    axis = draw.maybe(draw.axis(len(shape)), 0.7)
    normalized = shape[-1 if axis is None else axis :]
    scale, bias = (draw.broadcastable_to(shape) if draw.chance(0.15) else normalized for _ in range(2))
    return node(
        tensor(shape),
        tensor(scale, tame),
        draw.maybe(tensor(bias, tame), 0.7),
        axis=axis,
        epsilon=epsilon(draw),
        stash_type=CODES[draw.type_of("U")] if draw.chance(0.15) else None,
        outputs=draw.pick((1, 1, 1, 2, 3, [True, False, True])),
    )


@instances("GroupNormalization")
def group_normalization(draw: Draw) -> NodeSpec:
    shape = draw.shape(min_rank=3, max_rank=5)
    groups = draw.divisor(shape[1])
    parameter = tensor(shape[1:2] if draw.version >= 21 else (groups,), tame)
    stash_type = draw.option(CODES[FLOAT32], CODES[draw.dtype])
    return node(tensor(shape), parameter, parameter, epsilon=epsilon(draw), num_groups=groups, stash_type=stash_type)


@instances("MeanVarianceNormalization")
def mean_variance_normalization(draw: Draw) -> NodeSpec:
    shape = draw.shape(min_rank=1, max_rank=5)
    modern = draw.version >= 29  # negative axes and the empty list have a meaning from here on
    axes = draw.axes(len(shape), least=0 if modern else 1, negative=modern)
    return node(tensor(shape), axes=draw.maybe(axes) if len(shape) >= 4 else axes, epsilon=epsilon(draw))
