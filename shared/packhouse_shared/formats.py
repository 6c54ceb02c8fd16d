"""One row for each package format. Its code is in the workers' folder of the same name."""

from dataclasses import dataclass

OPERATOR_LIST = "selected_operators.yaml"


@dataclass(frozen=True)
class Format:
    name: str
    suffix: str
    # The file beside a package that says what a selective build of the runtime must hold.
    operator_list: str | None = None


FORMATS = {
    each.name: each
    for each in (
        Format("coreml", ".mlpackage"),
        Format("executorch", ".pte", OPERATOR_LIST),
        Format("lite", ".ptl", OPERATOR_LIST),
    )
}
