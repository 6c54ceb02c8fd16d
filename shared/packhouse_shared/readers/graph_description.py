"""Describes a package that is plain graphs of operators."""

from pathlib import Path

from pydantic import BaseModel

from packhouse_shared.formats import FORMATS
from packhouse_shared.interface import INTERFACE_KEY, Method, Port
from packhouse_shared.readers.description import DescribedTensor, Description
from packhouse_shared.readers.graphs import SavedMethod, reader_of
from packhouse_shared.readers.sniffing import package_format
from packhouse_shared.readers.stored_interface import parse_interface


class DescribedMethod(BaseModel):
    name: str
    inputs: list[DescribedTensor]
    outputs: list[DescribedTensor]
    states: list[DescribedTensor] = []


class GraphDescription(Description):
    methods: list[DescribedMethod]
    weight_bytes_by_type: dict[str, int]
    # Each operator's versions, and the types that a selective build tells apart.
    kernels: dict[str, list[str]]
    # Facts of the file, such as what wrote it.
    about: dict[str, str]

    @property
    def title(self) -> str:
        return FORMATS[self.format].title


def describe_graphs(path: Path) -> GraphDescription:
    row = package_format(path)
    saved = reader_of(row).read(path)
    interface = parse_interface(saved.metadata.get(INTERFACE_KEY), path)
    # Only the stored interface knows the limits of flexible sizes.
    methods = [*map(_stored, interface.methods)] if interface else [*map(_saved, saved.methods)]
    return GraphDescription(
        format=row.name,
        inputs=methods[0].inputs if methods else [],
        outputs=methods[0].outputs if methods else [],
        operators=dict(saved.calls.most_common()),
        weight_bytes=saved.weight_bytes.total(),
        warnings=saved.warnings,
        source_interface=interface,
        methods=methods,
        weight_bytes_by_type=dict(saved.weight_bytes.most_common()),
        kernels={name: sorted(needed) for name, needed in sorted(saved.kernels.items()) if needed},
        about=saved.about,
    )


def _saved(method: SavedMethod) -> DescribedMethod:
    inputs, outputs = (
        [DescribedTensor(**each._asdict()) for each in side] for side in (method.inputs, method.outputs)
    )
    return DescribedMethod(name=method.name, inputs=inputs, outputs=outputs)


def _stored(method: Method) -> DescribedMethod:
    def features(ports: list[Port]) -> list[DescribedTensor]:
        return [DescribedTensor(**dict(port.feature)) for port in ports if port.feature]

    return DescribedMethod(
        name=method.name,
        inputs=features(method.inputs),
        outputs=features(method.outputs),
        states=[DescribedTensor(**dict(each)) for each in method.state],
    )
