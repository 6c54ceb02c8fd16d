"""The repairs that exist, so that a config can be checked without loading them."""

REPAIRS: dict[str, str] = {
    "fold-constants": "computes once whatever doesn't depend on the inputs",
    "decompose": "replaces operators that the target lacks with simpler ones",
    "narrow-dtypes": "holds int64 as int32 and float64 as float32",
    "clamp-constants": "clamps mask constants that fp16 can't hold",
    "float-activations": "keeps a lite model's int8 weights, but computes its linear layers in float",
    "keep-fp32": "keeps the fewest operators in fp32 that meet the gate",
}
