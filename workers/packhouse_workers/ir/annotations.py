"""Everything that one pass notes on a node for another."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

from torch.fx import Node

Value = TypeVar("Value")


@dataclass(frozen=True)
class Annotation(Generic[Value]):
    key: str
    default: Value

    def of(self, node: Node) -> Value:
        return cast(Value, node.meta.get(self.key, self.default))

    def put(self, node: Node, value: Value) -> None:
        node.meta[self.key] = value


# The operator of the captured model that a repair made the node from.
ORIGIN = Annotation[str | None]("origin", None)
# torch's own: the line of the model, and the path and class of each module around the call.
SOURCE_LINE = Annotation[str | None]("stack_trace", None)
MODULES = Annotation[dict[str, tuple[str, str]]]("nn_module_stack", {})

IS_CONSTANT = Annotation("is_constant", False)
# The parameter that a constant is, or was computed from. Only these are compressed.
WEIGHT_NAME = Annotation[str | None]("weight_name", None)
# A constant that was computed from stored integers, and the scales that it was then multiplied by.
FROM_INTEGERS = Annotation("from_integers", False)
SCALES = Annotation[Any]("scales", None)
IN_FP32 = Annotation("in_fp32", False)

# How many rewrites lie between the node and the captured model.
DEPTH = Annotation("depth", 0)
# The first repair that might have mended it, had `skip_repairs` allowed that.
SKIPPED_REPAIR = Annotation[str | None]("skipped", None)
IS_UNSUPPORTED = Annotation("unsupported", False)
# An operator on sizes that the format has only for tensors.
NEEDS_TENSOR = Annotation("needs_tensor", False)
# For a format's own lowering. Of a node's metadata, only this key outlives torch's decompositions.
FOR_LOWERING = Annotation[dict[str, Any]]("custom", {})

_INHERITED = (SOURCE_LINE, MODULES, IN_FP32, SKIPPED_REPAIR)


def inherited(node: Node) -> dict[str, Any]:
    """The metadata of the nodes that take its place."""
    kept = {each.key: node.meta[each.key] for each in _INHERITED if each.key in node.meta}
    return kept | {ORIGIN.key: ORIGIN.of(node) or str(node.target)}
