"""Code that loads a package and calls it once, with the names, types and shapes that it really has."""

import json
import math
import re
from dataclasses import dataclass
from pathlib import PurePosixPath

from packhouse.release.layout.swift import literal as swift_text
from packhouse_shared.formats import update_name
from packhouse_shared.interface import Feature, Method, Range
from packhouse_shared.manifest import Package
from packhouse_shared.readers.litert.signatures import signatures
from packhouse_shared.readers.mil.rules import usable_units
from packhouse_shared.readers.onnx import METHOD_INPUT

# For each type: the element in Swift, and the array in Kotlin where the runtimes take one.
_TYPES = {
    "float32": ("Float", "FloatArray"),
    "float64": ("Double", "DoubleArray"),
    "int64": ("Int64", "LongArray"),
    "int32": ("Int32", "IntArray"),
    "int16": ("Int16", None),
    "int8": ("Int8", "ByteArray"),
    "uint8": ("UInt8", None),
    "bool": ("Bool", None),
}
# ExecuTorch's Swift `Tensor` has no element type for these, so they are given as bytes, two to a value.
_HALF_TYPES = {"float16": "half", "bfloat16": "bFloat16"}
_COMPUTE_UNITS = {"cpu_only": "cpuOnly", "cpu_and_gpu": "cpuAndGPU", "cpu_and_ne": "cpuAndNeuralEngine"}


@dataclass(frozen=True)
class Snippet:
    language: str
    lines: list[str]


def snippets(package: Package, images: frozenset[str]) -> list[Snippet]:
    """`images` names the inputs that the config declares as pictures."""
    if not package.methods:
        return []
    file, method = PurePosixPath(package.path), package.methods[0]
    if package.format == "coreml":
        units = usable_units(package.verification.ruled_out)
        return [Snippet("Swift", _core_ml(file, method, len(package.methods) > 1, images, units))]
    if package.format == "lite":
        return [Snippet("Kotlin", _kotlin(file, method, "org.pytorch", "LiteModuleLoader", "IValue"))]
    if package.format == "onnx":
        return [Snippet("Kotlin", _onnx_kotlin(file, method, len(package.methods) > 1))]
    if package.format == "litert":
        return [Snippet("Kotlin", _litert_kotlin(file, method))]
    if package.format != "executorch":
        return []
    swift = Snippet("Swift", _executorch_swift(file, method))
    if package.details.get("backend") == "coreml":
        return [swift]
    return [Snippet("Kotlin", _kotlin(file, method, "org.pytorch.executorch", "Module", "EValue")), swift]


def _inputs(method: Method) -> list[Feature]:
    return list({port.feature.name: port.feature for port in method.inputs if port.feature}.values())


def _largest(feature: Feature) -> list[int]:
    sizes = (each.max if isinstance(each, Range) else each for each in feature.shape)
    return [max(size, default=1) if isinstance(size, list) else size or 1 for size in sizes]


def _kotlin_text(text: str) -> str:
    return json.dumps(text).replace("$", "\\$")


def _core_ml(
    file: PurePosixPath, method: Method, several: bool, images: frozenset[str], units: str
) -> list[str]:
    pictures = {port.feature.name for port in method.inputs if port.feature and port.name in images}
    lines = [
        "import CoreML",
        "",
        "// Xcode compiles the .mlpackage when you add it to a target.",
        f'let url = Bundle.main.url(forResource: {swift_text(file.stem)}, withExtension: "mlmodelc")!',
        "let configuration = MLModelConfiguration()",
        *([f"configuration.computeUnits = .{_COMPUTE_UNITS[units]}"] if units != "all" else []),
        *([f"configuration.functionName = {swift_text(method.function or method.name)}"] if several else []),
        "let model = try MLModel(contentsOf: url, configuration: configuration)",
        *(["let state = model.makeState()"] if method.state else []),
        "let inputs = try MLDictionaryFeatureProvider(dictionary: [",
    ]
    for each in _inputs(method):
        array = f"MLMultiArray(shape: {_largest(each)}, dataType: .{each.dtype}),  // Fill it."
        picture = f"MLFeatureValue(pixelBuffer: pixels),  // A CVPixelBuffer for {_largest(each)}."
        lines.append(f"    {swift_text(each.name)}: {picture if each.name in pictures else array}")
    lines += [
        "])",
        f"let outputs = try model.prediction(from: inputs{', using: state' * bool(method.state)})",
    ]
    if first := next((port.feature for port in method.outputs if port.feature), None):
        lines.append(f"let result = outputs.featureValue(for: {swift_text(first.name)})")
    return lines


def _executorch_swift(file: PurePosixPath, method: Method) -> list[str]:
    lines = [
        "import ExecuTorch",
        "import Foundation",
        "",
        f'let path = Bundle.main.path(forResource: {swift_text(file.stem)}, ofType: "pte")!',
        "let module = Module(filePath: path)",
        f"let outputs: [Value] = try module.execute({swift_text(method.function or method.name)}, [",
    ]
    for each in _inputs(method):
        lines.append(f"    {_swift_tensor(each)},  // {swift_text(each.name)}")
    return [*lines, "])"]


def _swift_tensor(feature: Feature) -> str:
    shape = _largest(feature)
    if half := _HALF_TYPES.get(feature.dtype):
        return f"AnyTensor(data: Data(count: {2 * math.prod(shape)}), shape: {shape}, dataType: .{half})"
    if feature.dtype not in _TYPES:
        return f'fatalError("{feature.dtype}")'
    element, zero = _TYPES[feature.dtype][0], "false" if feature.dtype == "bool" else "0"
    # Given an array and an empty shape, it would make a tensor of rank 1.
    values = f"Array(repeating: {zero}, count: {math.prod(shape)}), shape: {shape}" if shape else zero
    return f"Tensor<{element}>({values})"


def _kotlin(file: PurePosixPath, method: Method, library: str, loader: str, value: str) -> list[str]:
    call = "runMethod" if value == "IValue" else "execute"
    lines = [
        *(f"import {library}.{name}" for name in sorted((loader, value, "Tensor"))),
        "",
        "// The runtime loads by path, so copy the asset to filesDir first.",
        f"val module = {loader}.load(context.filesDir.resolve({_kotlin_text(file.name)}).path)",
        f"val outputs = module.{call}(",
        f"    {_kotlin_text(method.function or method.name)},",
    ]
    for each in _inputs(method):
        shape, array = _largest(each), _TYPES.get(each.dtype, (None, None))[1]
        made = f"Tensor.fromBlob({array}({math.prod(shape)}), longArrayOf({', '.join(map(str, shape))}))"
        tensor = made if array else f'TODO("a {each.dtype} tensor") as Tensor'
        lines.append(f"    {value}.from({tensor}),  // {_kotlin_text(each.name)}")
    return [*lines, ")"]


def _zeros(tensor: Feature) -> str:
    size = math.prod(_largest(tensor)) * int(re.sub(r"\D", "", tensor.dtype) or 8) // 8
    return f"ByteBuffer.allocateDirect({size}).order(ByteOrder.nativeOrder())"


def _fed(method: Method) -> list[Feature]:
    """The inputs, and the state that the app keeps."""
    return [*_inputs(method), *(Feature(**dict(each)) for each in method.state)]


def _feeding_back(method: Method) -> list[str]:
    return [f"// Next time, give {each.name} the output {update_name(each.name)}." for each in method.state]


def _onnx_kotlin(file: PurePosixPath, method: Method, several: bool) -> list[str]:
    lines = [
        "import ai.onnxruntime.*",
        "import java.nio.*",
        "",
        "// The runtime loads by path, so copy the asset to filesDir first.",
        "val environment = OrtEnvironment.getEnvironment()",
        f"val session = environment.createSession(context.filesDir.resolve({_kotlin_text(file.name)}).path)",
        "val outputs = session.run(mapOf(",
        *([f'    "{METHOD_INPUT}" to OnnxTensor.createTensor(environment, 0L),'] if several else []),
    ]
    for each in _fed(method):
        kind = {"float32": "FLOAT", "float64": "DOUBLE"}.get(each.dtype, each.dtype.upper())
        shape = f"longArrayOf({', '.join(map(str, _largest(each)))})"
        tensor = f"OnnxTensor.createTensor(environment, {_zeros(each)}, {shape}, OnnxJavaType.{kind})"
        lines.append(f"    {_kotlin_text(each.name)} to {tensor},")
    return [*lines, "))", *_feeding_back(method)]


def _litert_kotlin(file: PurePosixPath, method: Method) -> list[str]:
    signature = _kotlin_text([*signatures(method)][-1])
    lines = [
        "import java.nio.*",
        "import org.tensorflow.lite.Interpreter",
        "",
        "// The runtime loads by path, so copy the asset to filesDir first.",
        f"val interpreter = Interpreter(context.filesDir.resolve({_kotlin_text(file.name)}))",
        f"val outputs = interpreter.getSignatureOutputs({signature}).associateWith {{",
        f"    val size = interpreter.getOutputTensorFromSignature(it, {signature}).numBytes()",
        "    ByteBuffer.allocateDirect(size).order(ByteOrder.nativeOrder())",
        "}",
        "interpreter.runSignature(mapOf(",
        *(f"    {_kotlin_text(each.name)} to {_zeros(each)}," for each in _fed(method)),
    ]
    return [*lines, f"), outputs, {signature})", *_feeding_back(method)]
