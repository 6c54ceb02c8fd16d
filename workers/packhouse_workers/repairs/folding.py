"""Computes at build time what doesn't depend on the inputs."""

import torch
from torch.fx import Node
from torch.utils import _pytree as pytree

from packhouse_workers.ir.annotations import FROM_INTEGERS, SCALES, WEIGHT_NAME
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import arguments, evaluate, is_static, overloads, tensors_in, value
from packhouse_workers.repairs.masks import pin_sizes

aten = torch.ops.aten

# A large result of these is cheap to make and costly to store.
_BROADCASTS = overloads(aten.expand, aten.repeat, aten.full, aten.zeros, aten.ones)
_LARGEST_BROADCAST = 2**16
_UNINITIALISED = overloads(
    aten.empty, aten.empty_like, aten.new_empty, aten.empty_strided, aten.empty_permuted
)
_STORED_INTEGERS = (torch.int8, torch.uint8, torch.int32)
_FAKE_QUANTIZE = overloads(aten.fake_quantize_per_tensor_affine, aten.fake_quantize_per_channel_affine)
_FEWEST_TO_A_SCALE = 2


def fold(graph: Graph, node: Node) -> bool:
    if not isinstance(node.target, torch._ops.OpOverload) or not tensors_in(node):
        return False
    if isinstance(empty := value(node), torch.Tensor) and is_static(node) and not empty.numel():
        # Runtimes stumble on tensors without elements. As a constant, it drops out of whatever takes it.
        graph.substitute(node, graph.add_constant(node.name, torch.empty(empty.shape, dtype=empty.dtype)))
        return True
    if any(source not in graph.constants for source in node.all_input_nodes):
        return False
    if torch.Tag.nondeterministic_seeded in node.target.tags:
        return False
    if node.target in _BROADCASTS and value(node).numel() > _LARGEST_BROADCAST:
        return False
    result = evaluate(node, graph.constants)
    if not all(isinstance(leaf, torch.Tensor) for leaf in pytree.tree_leaves(result)):
        return False
    if not is_static(node):
        pin_sizes(graph, node, tensors_in(result))
    if node.target in _UNINITIALISED:
        result = torch.zeros_like(result)
    sources = node.all_input_nodes
    folded = pytree.tree_map(lambda tensor: graph.add_constant(node.name, tensor), result)
    # What is computed from a learnt weight, as by weight normalisation, is a weight too.
    learnt = [WEIGHT_NAME.of(source) for source in sources if WEIGHT_NAME.of(source)]
    for constant in pytree.tree_leaves(folded) if learnt else ():
        WEIGHT_NAME.put(constant, learnt[0])
    for constant in pytree.tree_leaves(folded):
        _note_scales(graph, node, constant)
    graph.substitute(node, folded)
    for source in sources:
        if not source.users:
            del graph.constants[source]
            graph.fx.erase_node(source)
    return True


def _note_scales(graph: Graph, node: Node, folded: Node) -> None:
    """Integers times a few floats are a quantized weight, whichever library spelled it."""
    sources, given = node.all_input_nodes, arguments(node)
    whole = [each for each in sources if FROM_INTEGERS.of(each) or value(each).dtype in _STORED_INTEGERS]
    if node.target in _FAKE_QUANTIZE:
        SCALES.put(folded, torch.as_tensor(graph.constants.get(given[1], given[1])))
    elif known := [SCALES.of(each) for each in sources if SCALES.of(each) is not None]:
        SCALES.put(folded, known[0])
    elif node.target is aten.mul.Tensor and whole and value(node).is_floating_point():
        largest = max(whole, key=lambda each: value(each).numel())
        other = given[given[0] is largest]
        scales = torch.as_tensor(graph.constants.get(other, other))
        if scales.numel() * _FEWEST_TO_A_SCALE <= value(node).numel():
            SCALES.put(folded, scales)
    else:
        FROM_INTEGERS.put(folded, bool(whole) or node.target is aten.round.default)


def fold_batch_norms(graph: Graph) -> None:
    """Into the convolution before, while the weights are still fp32 and not yet quantized."""
    for norm in graph.fx.find_nodes(
        op="call_function", target=aten._native_batch_norm_legit_no_training.default
    ):
        conv, gain, shift, mean, variance, _, epsilon = arguments(norm)
        if conv.target is not aten.convolution.default or len(conv.users) > 1:
            continue
        source, weight, bias, *options = arguments(conv)
        operands = [weight, bias, gain, shift, mean, variance]
        is_transposed = options[3]
        if is_transposed or any(each is not None and each not in graph.constants for each in operands):
            continue
        if any(user.args[1] != 0 for user in norm.users):
            continue
        weight, bias, gain, shift, mean, variance = [graph.constants.get(each) for each in operands]
        assert weight is not None and mean is not None and variance is not None
        fused = torch.nn.utils.fuse_conv_bn_weights(weight, bias, mean, variance, epsilon, gain, shift)
        new_weight, new_bias = (graph.add_constant(conv.name, tensor) for tensor in fused)
        WEIGHT_NAME.put(new_weight, WEIGHT_NAME.of(operands[0]))
        conv.args, conv.kwargs = (source, new_weight, new_bias, *options), {}
        graph.substitute(norm, [conv])
    graph.sweep()


def fold_transposed_weights(graph: Graph) -> None:
    """A product with a constant matrix becomes `linear`, which runtimes pack, delegate and quantize."""
    for node in graph.operations():
        if node.target is aten.mm.default:
            (source, weight), bias = arguments(node), None
        elif node.target is aten.addmm.default and arguments(node)[3:] == [1, 1]:
            bias, source, weight = arguments(node)[:3]
        else:
            continue
        is_bias = bias is None or (bias in graph.constants and value(bias).shape == value(weight).shape[1:])
        if weight in graph.constants and is_bias and value(weight).is_floating_point():
            transposed = graph.add_constant(weight.name, graph.constants[weight].t())
            WEIGHT_NAME.put(transposed, WEIGHT_NAME.of(weight))
            SCALES.put(transposed, SCALES.of(weight))
            node.target, node.args, node.kwargs = aten.linear.default, (source, transposed, bias), {}
            if not weight.users:
                del graph.constants[weight]
                graph.fx.erase_node(weight)
