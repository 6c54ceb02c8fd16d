"""Mends XNNPACK's choice of where a picture turns channels-last before an int8 convolution."""

import torch
from executorch.backends.xnnpack._passes import channels_last_tagged_reshape_pass as stock
from executorch.backends.xnnpack.utils.quant_utils import is_dynamic_qdq
from executorch.exir.dialects._ops import ops
from torch.fx import GraphModule, Node


class ChannelsLast(stock.ChannelsLastTaggedReshapePass):  # type: ignore[misc]
    """The stock pass turns the delegate's own input, under operators whose constants it leaves unturned."""

    def input_to_nhwc(self, graph_module: GraphModule, input_node: Node, target_node: Node) -> None:
        if not is_dynamic_qdq(input_node) or self.is_nhwc_node(input_node):
            super().input_to_nhwc(graph_module, input_node, target_node)
            return
        quantize = input_node.all_input_nodes[0]
        source, scale, _ = quantize.all_input_nodes
        with graph_module.graph.inserting_after(source):
            turned = self.create_call_function_node(
                graph_module, ops.edge.aten._to_copy.default, (source,), memory_format=torch.channels_last
            )
        for user in (quantize, scale.all_input_nodes[0]):
            user.replace_input_with(source, turned)
        for node in (turned, quantize, input_node):
            self.mark_as_nhwc_node(node)
