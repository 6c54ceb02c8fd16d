"""What a second conversion may do, once the first has missed its gates. Each costs time or size."""

from enum import StrEnum


class Remedy(StrEnum):
    # Runs each operator alone, and rewrites those that the runtime gets wrong.
    FIND_FAULTS = "find-faults"
    KEEP_FP32 = "keep-fp32"
    # Evens out the inputs of int8 layers or, where the format can't, leaves them as floats.
    SPARE_ACTIVATIONS = "spare-activations"
    # Corrects a named scheme's weights, and stores its worst layers one step up.
    MEND_SCHEME = "mend-scheme"
    # Has `auto` aim further above the gates.
    WIDEN_MARGIN = "widen-margin"
