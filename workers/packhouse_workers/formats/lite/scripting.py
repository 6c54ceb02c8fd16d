"""Writes exported graphs as TorchScript. Nothing is traced, so sizes, branches and loops stay free."""

import math
import operator
from collections.abc import Mapping
from itertools import count
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Graph, Node

from packhouse_shared.errors import Cause, RefusedError
from packhouse_shared.interface import Method
from packhouse_workers.formats.lite.spellings import CHECKS, ENUMS, SPELLINGS

_HIGHER = torch.ops.higher_order


class Model(torch.nn.Module):
    """Holds the weights and the state, as attributes that freezing turns into constants where it can."""


def script_programs(programs: Mapping[str, tuple[Method, ExportedProgram]]) -> torch.jit.ScriptModule:
    """Each method takes its features in order, and gives one tensor or a tuple of them."""
    model = Model().eval()
    stored: dict[str, list[tuple[torch.Tensor, str]]] = {}
    sources = [_Writer(model, stored).method(method, program) for method, program in programs.values()]
    module: torch.jit.ScriptModule = torch.jit._recursive.create_script_module(
        model, lambda _: [], share_types=False
    )
    for source in sources:
        try:
            module.define(source)
        except RuntimeError as error:
            lines = [line.strip() for line in str(error).strip().split("\n") if line.strip()]
            place = next((lines[index - 1] for index, line in enumerate(lines) if "<--- HERE" in line), "")
            raise RefusedError(
                "TorchScript can't express this model", [Cause(f"{lines[0]} {place}"[:500])]
            ) from None
    return module


class _Writer:
    def __init__(self, model: Model, stored: dict[str, list[tuple[torch.Tensor, str]]]) -> None:
        self._model = model
        self._stored = stored
        self._lines: list[str] = []
        self._depth = 1
        self._numbers = count()
        self._causes: dict[str, Cause] = {}

    def method(self, method: Method, program: ExportedProgram) -> str:
        signature = program.graph_signature
        weights = {**program.constants, **program.state_dict}
        state = set(signature.buffers_to_mutate.values())
        arguments = [port.feature.name for port in method.inputs if port.feature]
        given = iter(arguments)
        places = {}
        for spec in signature.input_specs:
            if spec.kind == InputKind.USER_INPUT:
                places[spec.arg.name] = next(given)
            else:
                places[spec.arg.name] = self._attribute(
                    str(spec.target), weights[spec.target], spec.target in state
                )
        holders = {spec.target: places[spec.arg.name] for spec in signature.input_specs}
        results = list(
            zip(signature.output_specs, self._graph(program.graph, list(places.values())), strict=True)
        )
        if self._causes:
            raise RefusedError(
                "the lite interpreter lacks operators that the model uses", list(self._causes.values())
            )
        outputs = [value for spec, value in results if spec.kind == OutputKind.USER_OUTPUT]
        updates = [
            (holders[spec.target], value)
            for spec, value in results
            if spec.kind == OutputKind.BUFFER_MUTATION
        ]
        if updates:
            # A result may be a view of the state, which is about to change.
            outputs = [self._assign(f"{value}.clone()") for value in outputs]
            updates = [
                (holder, self._assign(f"{value}.clone()") if len(updates) > 1 else value)
                for holder, value in updates
            ]
        for holder, value in updates:
            self._write(f"{holder}.copy_({value})")
        self._write(f"return {', '.join(outputs)}")
        parameters = "".join(f", {name}: Tensor" for name in arguments)
        return "\n".join([f"def {method.function or method.name}(self{parameters}):", *self._lines, ""])

    def _attribute(self, name: str, tensor: Any, is_state: bool) -> str:
        """Methods were exported apart, and share their weights again here."""
        if not isinstance(tensor, torch.Tensor):
            raise RefusedError(f"the model holds {name}, which is not a tensor")
        known = [] if is_state else self._stored.setdefault(name, [])
        for other, attribute in known:
            if other.dtype == tensor.dtype and torch.equal(other, tensor):
                return attribute
        attribute = f"{'state' if is_state else 'weight'}_{len(self._model._buffers)}"
        self._model.register_buffer(attribute, tensor.detach().clone() if is_state else tensor.detach())
        known.append((tensor, f"self.{attribute}"))
        return f"self.{attribute}"

    def _write(self, line: str) -> None:
        self._lines.append("    " * self._depth + line)

    def _assign(self, expression: str) -> str:
        name = f"_{next(self._numbers)}"
        self._write(f"{name} = {expression}")
        return name

    def _graph(self, graph: Graph, inputs: list[str]) -> list[str]:
        graph.eliminate_dead_code()
        values: dict[Node, Any] = dict(zip(graph.find_nodes(op="placeholder"), inputs, strict=True))
        for node in graph.nodes:
            if node.op == "get_attr":
                values[node] = getattr(graph.owning_module, node.target)
            elif node.op == "call_function" and node.target not in CHECKS:
                values[node] = self._call(node, values)
        results = graph.output_node().args[0]
        return [
            _literal(result, values)
            for result in (results if isinstance(results, list | tuple) else [results])
        ]

    def _call(self, node: Node, values: dict[Node, Any]) -> Any:
        """The node's variable, or a list of them where it has several results."""
        target = node.target
        given: Any = torch.fx.node.map_arg(node.args, lambda each: values[each])
        if target is operator.getitem and isinstance(given[0], list):
            return given[0][given[1]]
        if target is _HIGHER.cond:
            return self._branch(*given)
        if target is _HIGHER.while_loop:
            return self._loop(*given)
        arguments = [_literal(each, values) for each in node.args]
        if spelling := SPELLINGS.get(target):
            spelled = spelling(node, *arguments)
            if spelled:
                return [self._assign(spelled[0])] if isinstance(spelled, list) else self._assign(spelled)
        if not isinstance(target, torch._ops.OpOverload) or target.namespace != "aten":
            cause = Cause(
                "PyTorch Mobile has no such operator",
                operator=str(target),
                hint="write it with ATen operators",
            )
            self._causes.setdefault(str(target), cause)
            return "None"
        arguments += [f"{key}={_literal(each, values)}" for key, each in node.kwargs.items()]
        return self._assign(f"torch.ops.aten.{target._opname}({', '.join(arguments)})")

    def _block(self, header: str, body: Any, inputs: list[str], results: list[str]) -> None:
        self._write(header)
        self._depth += 1
        self._write(f"{', '.join(results)} = {', '.join(self._graph(body.graph, inputs))}")
        self._depth -= 1

    def _branch(self, test: str, then: Any, otherwise: Any, operands: list[str]) -> list[str]:
        results = [f"_{next(self._numbers)}" for _ in then.graph.output_node().args[0]]
        self._block(f"if bool({test}):", then, list(operands), results)
        self._block("else:", otherwise, list(operands), results)
        return results

    def _loop(self, test: Any, body: Any, carried: list[Any], extra: list[str]) -> list[str]:
        results = [self._assign(str(value)) for value in carried]
        going = self._assign(f"bool({self._graph(test.graph, [*results, *extra])[0]})")
        self._block(f"while {going}:", body, [*results, *extra], results)
        self._depth += 1
        self._write(f"{going} = bool({self._graph(test.graph, [*results, *extra])[0]})")
        self._depth -= 1
        return results


def _literal(value: Any, values: Mapping[Node, Any]) -> str:
    if isinstance(value, Node):
        return str(values[value])
    if isinstance(value, list | tuple):
        return f"[{', '.join(_literal(each, values) for each in value)}]"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, complex):
        return f"complex({_literal(value.real, values)}, {_literal(value.imag, values)})"
    if isinstance(value, torch.device):
        return 'torch.device("cpu")'
    if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
        return str(ENUMS[str(value)])
    return repr(value)
