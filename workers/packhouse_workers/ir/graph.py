"""One method as a graph that is easy to edit: every weight is a constant, and every tensor is contiguous."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch._prims_common import make_contiguous_strides_for
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import GraphModule, Node
from torch.fx._lazy_graph_module import _use_lazy_graph_module
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

from packhouse_workers.ir.annotations import IS_CONSTANT, WEIGHT_NAME, inherited
from packhouse_workers.ir.nodes import arguments, value
from packhouse_workers.ir.weights import Narrow

aten = torch.ops.aten


class Graph:
    """Its output node holds the new value of each state, then the method's results."""

    def __init__(self, program: ExportedProgram) -> None:
        self.module = program.graph_module
        self.fx = program.graph
        self.ranges = program.range_constraints
        self.constants: dict[Node, torch.Tensor] = {}
        self.inputs: list[Node] = []
        self._traces: dict[Any, GraphModule] = {}
        # What the target did wrong with a call, by the call's signature.
        self.faults: dict[str, str] = {}
        values = [node.meta.get("val") for node in self.fx.nodes]
        self.fake_mode = detect_fake_mode(values) or FakeTensorMode()
        self.fake_mode.allow_non_fake_inputs = True

        signature, stored = program.graph_signature, {**program.constants, **program.state_dict}
        by_name: dict[str | None, Node] = {}
        for node, spec in zip(self.fx.find_nodes(op="placeholder"), signature.input_specs, strict=True):
            if spec.kind == InputKind.USER_INPUT:
                self.inputs.append(node)
            else:
                self.constants[node] = _compact(stored[spec.target or ""])
                node.meta["val"] = self.blank(value(node).shape, value(node).dtype)
                IS_CONSTANT.put(node, True)
                if spec.kind == InputKind.PARAMETER:
                    WEIGHT_NAME.put(node, spec.target)
                by_name[spec.target] = node
        written = signature.buffers_to_mutate.values()
        self.state = {by_name[name]: self.constants.pop(by_name[name]) for name in written}
        for node in self.state:
            IS_CONSTANT.put(node, False)
        self.output = self.fx.output_node()
        kept = (OutputKind.BUFFER_MUTATION, OutputKind.USER_OUTPUT)
        pairs = zip(self.outputs, signature.output_specs, strict=True)
        self.outputs = [node for node, spec in pairs if spec.kind in kept]
        for node in self.operations():
            _tidy(node)

    @property
    def outputs(self) -> list[Node]:
        return list(self.output.args[0])

    @outputs.setter
    def outputs(self, nodes: Sequence[Node]) -> None:
        self.output.args = (tuple(nodes),)

    @property
    def results(self) -> list[Node]:
        return self.outputs[len(self.state) :]

    def operations(self) -> list[Node]:
        return [node for node in self.fx.nodes if node.op == "call_function"]

    def blank(self, shape: Sequence[Any], dtype: torch.dtype) -> torch.Tensor:
        with self.fake_mode:
            return torch.empty(tuple(shape), dtype=dtype)

    def add_placeholder(self, name: str, shape: Sequence[Any], dtype: torch.dtype) -> Node:
        with self.fx.inserting_before():
            node: Node = self.fx.placeholder(name)
        node.target = node.name
        node.meta["val"] = self.blank(shape, dtype)
        return node

    def add_constant(self, name: str, tensor: torch.Tensor) -> Node:
        node = self.add_placeholder(f"c_{name}", tensor.shape, tensor.dtype)
        IS_CONSTANT.put(node, True)
        self.constants[node] = _compact(tensor)
        return node

    def substitute(self, node: Node, new: Any) -> None:
        """`new` is a node, or one for each result of an operator that has several."""
        if isinstance(new, Node):
            node.replace_all_uses_with(new)
        else:
            for user in list(node.users):
                assert user.target is operator.getitem
                self.substitute(user, new[user.args[1]])
        self.fx.erase_node(node)

    def trace(
        self, function: Callable[..., Any], arguments: Any, key: Any = None
    ) -> tuple[GraphModule, list[Node]]:
        """The operators that `function(*arguments)` runs, and the nodes that its placeholders stand for.

        Calls with one `key` share a trace, as a model repeats its layers.
        """
        leaves, structure = pytree.tree_flatten(arguments)
        sources = list(dict.fromkeys(n for n in leaves if isinstance(n, Node) and n.op != "get_attr"))

        key = key and (key, *(sources.index(leaf) for leaf in leaves if isinstance(leaf, Node)))
        if key in self._traces:
            return self._traces[key], sources

        def call(*values: Any) -> Any:
            given = dict(zip(sources, values, strict=True))
            filled = [
                (given[leaf] if leaf in given else getattr(self.module, str(leaf.target)))
                if isinstance(leaf, Node)
                else leaf
                for leaf in leaves
            ]
            result = function(*_mutable(pytree.tree_unflatten(filled, structure)))
            # The making of a named tuple would be traced as an operator.
            return list(result) if isinstance(result, tuple) else result

        def run(callee: Callable[..., Any]) -> GraphModule:
            values = [value(node) for node in sources]
            values = [self.blank(v.shape, v.dtype) if isinstance(v, torch.Tensor) else v for v in values]
            with self.fake_mode, enable_python_dispatcher(), _use_lazy_graph_module(True):
                traced: GraphModule = make_fx(callee)(*values)
            return traced

        traced = run(call)
        if any(_mutates(node) for node in traced.graph.nodes):
            traced = run(torch.func.functionalize(traced))
        traced.graph.eliminate_dead_code()
        if key:
            self._traces[key] = traced
        return traced, sources

    def splice(self, traced: GraphModule, sources: list[Node], before: Node) -> tuple[Any, list[Node]]:
        """Copies a trace in. Gives its result, and the operations that were added."""
        copies = dict(zip(traced.graph.find_nodes(op="placeholder"), sources, strict=True))
        added = []
        for node in traced.graph.nodes:
            if node.op == "get_attr":
                copies[node] = self.add_constant(before.name, getattr(traced, node.target))
            elif node.op == "call_function":
                with self.fx.inserting_before(before):
                    copies[node] = self.fx.node_copy(node, copies.__getitem__)
                copies[node].meta = {"val": node.meta.get("val"), **inherited(before)}
                _tidy(copies[node])
                added.append(copies[node])
        return torch.fx.map_arg(traced.graph.output_node().args[0], copies.__getitem__), added

    def insert(self, before: Node, function: Callable[..., Any], *arguments: Any) -> Any:
        return self.splice(*self.trace(function, arguments), before)[0]

    def sweep(self) -> None:
        """Drops whatever no output needs, checks at run time included."""
        for node in reversed(list(self.fx.nodes)):
            if not node.users and (node.op in ("call_function", "get_attr") or node in self.constants):
                self.constants.pop(node, None)
                self.fx.erase_node(node)


def _compact(tensor: torch.Tensor) -> torch.Tensor:
    """XNNPACK saves a weight's memory from its start, even where the weight is only a part of it."""
    if isinstance(tensor, Narrow):
        return tensor.detach()
    tensor = tensor.detach().resolve_conj().resolve_neg().contiguous()
    # An axis of size 1 may have any stride, and ExecuTorch reads the layout from it.
    tensor = tensor.as_strided(tensor.shape, make_contiguous_strides_for(tensor.shape))
    return tensor if tensor.untyped_storage().nbytes() == tensor.nbytes else tensor.clone()


def _mutable(argument: Any) -> Any:
    """Some decompositions change the lists that they are given."""
    if isinstance(argument, list) or type(argument) is tuple:
        return (list if isinstance(argument, list) else tuple)(map(_mutable, argument))
    return argument


def _mutates(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def _tidy(node: Node) -> None:
    # A view is valid only for the strides it was traced with, which repairs change.
    if node.target in (aten.view.default, aten._unsafe_view.default, aten.view_copy.default):
        node.target = aten.reshape.default
    if node.target in (aten.amax.default, aten.amin.default) and not arguments(node)[1]:
        x, _, keeps = arguments(node)
        node.args, node.kwargs = (x, list(range(value(x).dim())), keeps), {}
    if node.target is aten.flip.default and not node.args[1]:
        node.target, node.args = aten.clone.default, node.args[:1]
    if node.target is aten.mul.Tensor and not isinstance(node.args[0], Node):
        node.args = node.args[::-1]
    if node.target is aten._to_copy.default:
        node.kwargs = {key: each for key, each in node.kwargs.items() if key != "memory_format"}
