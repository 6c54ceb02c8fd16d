"""The repairs that exist, so that a config can be checked without loading them."""

REPAIRS: dict[str, str] = {
    "fold-constants": "computes once whatever doesn't depend on the inputs",
    "decompose": "replaces operators that the target lacks with PyTorch's own decompositions",
    "rewrite-arithmetic": "writes rare functions, and integer division, with plain arithmetic",
    "rewrite-indexing": "turns indexing, slice assignment and windows into gathers and scatters",
    "rewrite-layers": "builds attention, norms, pooling and 3-D convolution from simpler layers",
    "rewrite-resampling": "resizes with matrix products, and samples grids with gathers",
    "unroll-recurrent": "unrolls a recurrent layer over its steps",
    "inline-branches": "computes both branches of torch.cond, and chooses with torch.where",
    "real-pairs": "holds complex tensors as real and imaginary parts",
    "real-fourier": "computes Fourier transforms with real matrix products and convolutions",
    "lower-rank": "merges axes, so that no tensor passes the target's rank",
    "narrow-dtypes": "holds int64 as int32, float64 as float32, and bool as int32 at the boundary",
    "clamp-constants": "clamps mask constants and epsilons that fp16 can't hold",
    "exact-decisions": "keeps fp32 on the way to an argmax, a comparison or a cast to integers",
    "float-activations": "keeps a lite model's int8 weights, but computes its linear layers in float",
    "keep-fp32": "keeps the fewest operators in fp32 that meet the gate",
}
