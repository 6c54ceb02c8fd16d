"""The sources that native builds take: PyTorch Mobile's header, and ExecuTorch's build snippets."""

import json
from collections.abc import Iterable

from packhouse_shared.formats import NOTICE
from packhouse_shared.operators.lists import OperatorList
from packhouse_shared.operators.names import is_always_there

# The CMake and Buck targets of ExecuTorch's own backends.
_BACKEND_TARGETS = {
    "XnnpackBackend": ("xnnpack_backend", "//executorch/backends/xnnpack:xnnpack_backend"),
    "CoreMLBackend": ("coremldelegate", "//executorch/backends/apple/coreml:coreml"),
    "MPSBackend": ("mpsdelegate", "//executorch/backends/apple/mps:mps"),
    "VulkanBackend": ("vulkan_backend", "//executorch/backends/vulkan:vulkan_backend_lib"),
    "QnnBackend": ("qnn_executorch_backend", "//executorch/backends/qualcomm/runtime:runtime"),
}
# The libraries of kernels that register themselves, by their operators' namespace.
_KERNEL_TARGETS = {"llama::": ("custom_ops", "//executorch/extension/llm/custom_ops:custom_ops")}


def mobile_header(selection: OperatorList) -> str:
    """`selected_mobile_ops.h`. PyTorch takes a macro that isn't defined to select everything."""
    macros: dict[str, Iterable[str]] = {}
    tests = ["true"]
    if not selection.include_all_operators:
        macros["TORCH_OPERATOR_WHITELIST"] = selection.roots
        if not selection.include_all_non_op_selectives:
            macros["TORCH_CUSTOM_CLASS_ALLOWLIST"] = selection.custom_classes
            macros["TORCH_BUILD_FEATURE_ALLOWLIST"] = selection.build_features
            tests = [
                f"(std::string_view(tag) == {json.dumps(tag)} && type == ScalarType::{dtype})"
                for tag, dtypes in sorted(selection.kernel_metadata.items())
                for dtype in sorted(dtypes)
            ] or ["false"]
    lines = [
        f"// {NOTICE}",
        "#pragma once",
        "",
        *(f"#define {macro} {';'.join(sorted(names))};" for macro, names in macros.items()),
        "",
        "#include <string_view>",
        "",
        "#include <c10/core/ScalarType.h>",
        "",
        "namespace at {",
        "inline constexpr bool should_include_kernel_dtype(",
        "    [[maybe_unused]] const char* tag, [[maybe_unused]] ScalarType type) {",
        "  return " + " ||\n      ".join(tests) + ";",
        "}",
        "} // namespace at",
    ]
    return "\n".join([*lines, ""])


def executorch_snippets(selection: OperatorList, backends: list[str]) -> dict[str, str]:
    kernels = [name for name in selection.roots if not is_always_there(name, "executorch")]
    known = [_BACKEND_TARGETS[name] for name in backends if name in _BACKEND_TARGETS]
    header = [
        f"# {NOTICE}",
        *(f"# Also link the backend {name}." for name in backends if name not in _BACKEND_TARGETS),
    ]
    libraries = [
        each for prefix, each in _KERNEL_TARGETS.items() if any(x.startswith(prefix) for x in kernels)
    ]
    everything = selection.include_all_operators
    cmake = [
        "# For gen_selected_ops(ROOT_OPS ... INCLUDE_ALL_OPS ...) and target_link_libraries.",
        f'set(PACKHOUSE_ROOT_OPS "{",".join(kernels)}")',
        f"set(PACKHOUSE_INCLUDE_ALL_OPS {'ON' if everything else 'OFF'})",
        f'set(PACKHOUSE_BACKEND_LIBRARIES "{";".join(target for target, _ in known)}")',
        f'set(PACKHOUSE_KERNEL_LIBRARIES "{";".join(target for target, _ in libraries)}")',
        'set(PACKHOUSE_SELECTED_OPERATORS "${CMAKE_CURRENT_LIST_DIR}/selected_operators.yaml")',
    ]
    buck = [
        'load("@fbsource//xplat/executorch/codegen:codegen.bzl", "et_operator_library")',
        "",
        'export_file(name = "selected_operators.yaml")',
        "",
        "# A dependency for executorch_generated_lib.",
        "et_operator_library(",
        '    name = "selected_operators",',
        '    server_generated_yaml_target = ":selected_operators.yaml",',
        '    visibility = ["PUBLIC"],',
        ")",
        *(f"# The app must also depend on {target}" for _, target in known + libraries),
    ]
    bazel = [
        "# For the rule that runs ExecuTorch's gen_oplist.py (--root_ops), and the one that links backends.",
        f"INCLUDE_ALL_OPERATORS = {everything}",
        f"ROOT_OPS = {json.dumps(kernels, indent=4)}",
        f"BACKENDS = {json.dumps(backends, indent=4)}",
    ]
    snippets = {"selected_operators.cmake": cmake, "BUCK": buck, "selected_operators.bzl": bazel}
    return {name: "\n".join([*header, *lines, ""]) for name, lines in snippets.items()}
