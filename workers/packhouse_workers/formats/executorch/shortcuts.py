"""Every patch of ExecuTorch. Most of its passes retrace the whole graph, so those with no work are skipped.

A test holds the result to the stock route's. A patch whose subject is gone or renamed raises.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from inspect import unwrap
from typing import Any
from unittest import mock

import torch
from executorch.backends.xnnpack import xnnpack_preprocess
from executorch.backends.xnnpack._passes import XNNPACKPassManager
from executorch.exir._serialize import _dataclass
from executorch.exir.passes import spec_prop_pass
from executorch.exir.program import _program
from torch.export import ExportedProgram, ExportGraphSignature
from torch.fx import GraphModule, Node
from torch.fx.passes.infra.pass_base import PassResult
from torch.fx.passes.shape_prop import _extract_tensor_metadata
from torch.utils import _pytree as pytree

from packhouse_workers.formats.executorch.channels_last import ChannelsLast
from packhouse_workers.formats.executorch.untraced import contiguous
from packhouse_workers.ir.nodes import SYMBOLIC, arguments, tensors_of, value

_SPATIAL = ("conv", "pool", "upsample", "batch_norm", "prelu", "mean", "_to_copy")
_LONG_JOIN, _MOST_JOINED = "a long join", 5
# Each pass of XNNPACK's that acts only on operators with these words in their names. Any other always runs.
_PASS_SUBJECTS = {
    "ConvertToUpsampleBilinear2d": (),
    "ConvertToSDPAPass": (),
    "ConstPropPass": (),
    "PropagateCustomMetaPass": (),
    "XNNPACKRemoveCloneOpsTransform": ("clone",),
    "DimOrderOpsRevertPass": ("dim_order",),
    "ConvertToLinearPass": ("aten.addmm", "aten.mm"),
    "FuseBatchNormPass": ("batch_norm",),
    "DecomposeBatchNorm": ("batch_norm",),
    "FuseActivationPass": ("relu", "hardtanh"),
    "DecomposeConcatenate": (_LONG_JOIN,),
    "RemoveGetItemPass": ("max",),
    "InsertPadQDQPass": ("pad",),
    # A batch norm may have become a convolution by then.
    "Conv1dUnsqueezePass": ("conv", "batch_norm"),
    "PReLUReshapePass": ("prelu",),
    "ChannelsLastTaggedReshapePass": _SPATIAL,
    "RemoveRedundantCopyPass": _SPATIAL,
}


def _is_view(node: Node) -> bool:
    return getattr(node.target, "is_view", False) or node.target is torch.ops.aten._unsafe_view.default


def _takes_number_for_tensor(kinds: tuple[type, ...]) -> Callable[[Node], bool]:
    def takes(node: Node) -> bool:
        pairs = zip(arguments(node), node.target._schema.arguments, strict=False)  # type: ignore[union-attr]
        return any(
            isinstance(value(given), kinds) and isinstance(declared.type, torch.TensorType)
            for given, declared in pairs
        )

    return takes


def _mixes_types(node: Node) -> bool:
    is_arithmetic = node.target._opname in ("add", "sub", "mul", "div", "minimum")  # type: ignore[union-attr]
    operands = node.all_input_nodes
    return is_arithmetic and (
        not all(torch.is_tensor(value(x)) for x in operands) or len({x.dtype for x in tensors_of(node)}) > 1
    )


# The calls that each retracing pass on the way to the Edge dialect acts on.
_EDGE_PASS_SUBJECTS: dict[str, Callable[[Node], bool]] = {
    "NormalizeTransposePass": _is_view,
    "ReplaceBrokenOpsWithFunctionalOpsPass": _is_view,
    "ScalarToTensorPass": _takes_number_for_tensor((bool, int, float)),
    "SymToTensorPass": _takes_number_for_tensor(SYMBOLIC),
    "RemoveMixedTypeOperators": _mixes_types,
}


def needs_edge_passes(program: ExportedProgram) -> bool:
    calls = (node for node in program.graph.nodes if isinstance(node.target, torch._ops.OpOverload))
    is_subject = set(_EDGE_PASS_SUBJECTS.values())
    return bool(program.graph.find_nodes(op="get_attr")) or any(
        each(node) for node in calls for each in is_subject
    )


def without_code() -> AbstractContextManager[Any]:
    """Python code is written for the whole graph after each partition is cut, and is never run."""
    return mock.patch.object(GraphModule, "recompile", lambda module: setattr(module, "_code", ""))


def _with_known_shapes(module: GraphModule) -> PassResult:
    """Before it plans memory, ExecuTorch would work out every shape twice more, inside the delegates too."""
    for node in module.graph.nodes:
        if node.target is torch.ops.aten.copy_.default:
            node.meta["val"] = value(node.args[0])
        node.meta["val"] = pytree.tree_map_only(torch.Tensor, contiguous, value(node))
        node.meta["tensor_meta"] = pytree.tree_map_only(torch.Tensor, _extract_tensor_metadata, value(node))
    described = GraphModule(module, module.graph)
    described.meta = module.meta
    return PassResult(described, True)


@contextmanager
def shortcuts() -> Iterator[None]:
    edge_passes, view_pass = _program._get_aten_to_edge_passes, _program.ReplaceViewOpsWithViewCopyOpsPass

    def needed_edge_passes(config: Any) -> Any:
        before, after = edge_passes(config)
        kinds = [type(unwrap(each)) for each in before]
        _require_passes(_EDGE_PASS_SUBJECTS, kinds)
        subjects = (_EDGE_PASS_SUBJECTS.get(kind.__name__) for kind in kinds)
        return list(map(_only_for, subjects, before)), after

    patches = [
        (_program, "_get_aten_to_edge_passes", needed_edge_passes),
        (_program, "ReplaceViewOpsWithViewCopyOpsPass", lambda: _only_for(_is_view, view_pass())),
        (spec_prop_pass, "ExportPass", lambda: _with_known_shapes),
        (_program, "LegalizePortableDimOrderPass", lambda: lambda module: PassResult(module, False)),
        (xnnpack_preprocess, "XNNPACKPassManager", _needed_xnnpack_passes),
        (_dataclass, "get_type_hints", cache(_dataclass.get_type_hints)),
        *((ExportGraphSignature, name, _remembered(name)) for name in _SIGNATURE_TABLES),
    ]
    with ExitStack() as stack:
        for patch in patches:
            stack.enter_context(mock.patch.object(*patch))
        yield


def _only_for(is_subject: Callable[[Node], bool] | None, stock: Any) -> Any:
    def run(module: GraphModule) -> Any:
        calls = (node for node in module.graph.nodes if isinstance(node.target, torch._ops.OpOverload))
        return (
            stock(module) if is_subject is None or any(map(is_subject, calls)) else PassResult(module, False)
        )

    return run


def _needed_xnnpack_passes(program: ExportedProgram, passes: Any = None) -> Any:
    manager = XNNPACKPassManager(program, passes)
    targets = {getattr(node.target, "__name__", "") for node in program.graph.nodes}
    joins = (
        node
        for node in program.graph.nodes
        if getattr(node.target, "_op", None) is torch.ops.aten.cat.default
    )
    if any(len(node.args[0]) > _MOST_JOINED for node in joins):
        targets.add(_LONG_JOIN)
    if passes is None:
        _require_passes(_PASS_SUBJECTS, manager.passes)

    def has_work(name: str) -> bool:
        return name not in _PASS_SUBJECTS or any(
            word in each for word in _PASS_SUBJECTS[name] for each in targets
        )

    needed = (each for each in manager.passes if has_work(each.__name__))
    manager.passes = [ChannelsLast if each is ChannelsLast.__base__ else each for each in needed]
    return manager


def _require_passes(known: dict[str, Any], passes: list[type]) -> None:
    if gone := known.keys() - {each.__name__ for each in passes}:
        raise LookupError(f"this ExecuTorch has no {', '.join(sorted(gone))}; update {__name__}")


_SIGNATURE_TABLES = ("inputs_to_buffers", "inputs_to_parameters", "inputs_to_lifted_tensor_constants")


def _remembered(name: str) -> property:
    """torch builds these tables anew for each node that is looked up, which takes time by the square."""
    build = getattr(ExportGraphSignature, name).fget
    specs, count, found = None, 0, None

    def table(signature: ExportGraphSignature) -> Any:
        nonlocal specs, count, found
        # Passes add and remove inputs, or replace the list; they rename none in place.
        if signature.input_specs is not specs or len(signature.input_specs) != count:
            specs, count, found = signature.input_specs, len(signature.input_specs), build(signature)
        return found

    return property(table)
