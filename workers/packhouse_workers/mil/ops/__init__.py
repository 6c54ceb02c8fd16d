"""MIL's operators, one family to a file. Importing a file registers its operators."""

from packhouse_workers.mil.ops import (  # noqa: F401
    activation,
    compression,
    control_flow,
    convolution,
    detection,
    elementwise,
    indexing,
    linear,
    normalization,
    pooling,
    random,
    recurrent,
    reduction,
    resizing,
    sampling,
    shapes,
    state,
    tensors,
)
