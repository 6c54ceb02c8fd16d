"""Replaces `torch.library` operators with what they compute, as no runtime has them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._library.custom_ops import OPDEFS
from torch._ops import OpOverload, OpOverloadPacket
from torch.overrides import TorchFunctionMode

from packhouse_workers.capture import experts, vision
from packhouse_workers.ir.places import summary

# Repairs or formats know these.
_KNOWN = ("aten", "prims", "higher_order", "export", "profiler", "packhouse")
_PREFIXES = tuple(f"{namespace}::" for namespace in _KNOWN)
_REWRITTEN: dict[str, Callable[..., Any]] = {
    "torchvision::nms": vision.nms,
    "torchvision::roi_align": vision.roi_align,
    "torchvision::deform_conv2d": vision.deform_conv2d,
    "transformers::grouped_mm_fallback": experts.grouped_product,
}
_KEYS = ("CPU", "CompositeExplicitAutograd", "CompositeImplicitAutograd", "")


class CustomOperatorError(Exception):
    def __init__(self, operator: str, reason: str) -> None:
        super().__init__(f"no runtime has the custom operator {operator}, and {reason}")
        self.operator = operator


class InlinedOperators(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Dynamo, which captures the bodies of loops and branches, would try to trace this method.
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **(kwargs or {}))
        kwargs = kwargs or {}
        if func is torch._grouped_mm:
            return experts.grouped_product(*args, **kwargs)
        operator = func
        if isinstance(func, OpOverloadPacket) and not func._qualified_op_name.startswith(_PREFIXES):
            operator = getattr(func, torch._C._jit_resolve_packet(func._qualified_op_name, *args, **kwargs))
        if not isinstance(operator, OpOverload) or operator.namespace in _KNOWN:
            return func(*args, **kwargs)
        if operator.name().startswith("quantized_decomposed::choose_qparams"):
            return func(*args, **kwargs)  # It reads its input in Python, and drops out with its users.
        if (body := _body(operator)) is None:
            raise CustomOperatorError(operator.name(), "it is not written in Python")
        for parameter in operator._schema.arguments[len(args) :]:
            if parameter.has_default_value():
                kwargs.setdefault(parameter.name, parameter.default_value)
        try:
            with self:
                return body(*args, **kwargs)
        except (CustomOperatorError, MemoryError):
            raise
        except Exception as error:
            raise CustomOperatorError(
                operator.name(), f"its body can't be captured: {summary(error)}"
            ) from None


def _body(operator: OpOverload) -> Callable[..., Any] | None:
    name = operator.name()
    if name in _REWRITTEN:
        return _REWRITTEN[name]
    if definition := OPDEFS.get(name):
        kernel: Callable[..., Any] | None = definition._backend_fns.get("cpu") or definition._backend_fns.get(
            None
        )
        return kernel
    if any(f"{name.replace('::', '/')}/{key}" in torch.library._impls for key in _KEYS):
        cpu = torch._C.DispatchKey.CPU
        return partial(torch.library.get_kernel(operator, cpu).call_boxed, torch._C.DispatchKeySet(cpu))
    return None


def foreign_nodes(module: torch.fx.GraphModule) -> list[torch.fx.Node]:
    """Calls that weren't inlined, as those in the body of a loop aren't."""
    graphs = (each.graph for each in module.modules() if isinstance(each, torch.fx.GraphModule))
    calls = (node for graph in graphs for node in graph.nodes if isinstance(node.target, OpOverload))
    return [node for node in calls if node.target.namespace not in _KNOWN]
