"""MIL's operators, one family to a file. Importing a file registers its operators."""

from packhouse_workers.mil.ops import (  # noqa: F401
    activation,
    compression,
    control_flow,
    convolution,
    elementwise,
    indexing,
    linear,
    normalization,
    pooling,
    recurrent,
    reduction,
    shapes,
    state,
    tensors,
)
