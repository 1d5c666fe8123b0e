"""Recognises the builds of libtorch and ExecuTorch that a runner can be linked with."""

import importlib.metadata
import re
from dataclasses import dataclass
from pathlib import Path

from inflaters.errors import InvalidValueError

# The libraries of the two wheels that the runner loads, directly or through one another.
_NEEDED = re.compile(
    r"lib(torch_cpu|c10|gomp|omp|arm_compute|openblas|gfortran|nvpl).*\.(so|dylib)"
    r"|libexecutorch(_kernels_optimized|_kernels_quantized|_backend_xnnpack|_threadpool|_etdump)?"
    r"\.(so|dylib)"
)


@dataclass(frozen=True)
class Runtime:
    binary: Path  # one of its libraries, which tells the processor that it is for
    settings: dict[str, object]  # for CMake
    libraries: list[Path]  # that travel with the runner


def lite_runtime(root: Path, android_abi: str) -> Runtime:
    """Read a wheel's or a build's folder, or an unpacked AAR, which has a library for each ABI."""
    if (root / "headers/torch").is_dir():
        return _unpacked_aar(root, android_abi)
    binary = next((path for path in sorted(root.glob("lib/libc10.*")) if path.is_file()), None)
    if binary is None or not (root / "include/torch").is_dir():
        raise InvalidValueError(
            f"{root} is no libtorch. Name the folder that has include/torch and lib/libc10 in it, "
            "or unzip the AAR of pytorch_android_lite and name the folder that has headers and jni."
        )
    settings = {"TORCH_ROOT": root, **_torch_dialect(root / "include", binary)}
    return Runtime(
        binary, settings, _needed(*root.glob("lib/*"), *root.parent.glob("torch.libs/*"))
    )


def _unpacked_aar(root: Path, abi: str) -> Runtime:
    libraries = sorted((root / "jni" / abi).glob("*.so"))
    binary = next((path for path in libraries if path.name.startswith("libpytorch_jni")), None)
    if binary is None:
        abis = sorted({path.parent.name for path in root.glob("jni/*/libpytorch_jni*.so")})
        remedy = f"Choose one of {', '.join(abis)} with -D ANDROID_ABI=..."
        raise InvalidValueError(
            f"{root} has no PyTorch library for {abi}. "
            + (remedy if abis else "Unzip the whole AAR, with its folder jni.")
        )
    settings = {
        "TORCH_ROOT": root,
        "TORCH_AAR_LIBRARY": binary,
        "ANDROID_STL": "c++_shared",  # exceptions cross from that library into the runner
        **_torch_dialect(root / "headers", binary),
    }
    return Runtime(binary, settings, libraries)


def _torch_dialect(headers: Path, binary: Path) -> dict[str, object]:
    modern = re.search(rb"_ZN3c105ErrorC\w*__cxx11", binary.read_bytes())
    # From 2.14 on, torch's own headers need C++20.
    header = headers / "c10/util/intrusive_ptr.h"
    standard = 20 if header.is_file() and b"operator<=>" in header.read_bytes() else 17
    return {"TORCH_CXX11_ABI": int(bool(modern)), "CMAKE_CXX_STANDARD": standard}


def executorch_runtime(root: Path) -> Runtime:
    """Read a wheel's folder, or the folder that a static build was installed into."""
    settings: dict[str, object] = {"EXECUTORCH_ROOT": root, "EXECUTORCH_VERSION": _version(root)}
    if (root / "include/executorch").is_dir():
        for binary in (root / "lib/libexecutorch.so", root / "lib/libexecutorch.dylib"):
            if binary.is_file():
                return Runtime(binary, settings, _needed(*root.glob("lib/*")))
        for binary in root.glob("lib*/libexecutorch_core.a"):
            package = binary.parent / "cmake/ExecuTorch"
            if package.is_dir():
                shared = sorted(binary.parent.rglob("*.so"))  # some backends, such as Qualcomm's
                return Runtime(binary, {**settings, "executorch_DIR": package}, shared)
    raise InvalidValueError(
        f"{root} is no ExecuTorch. Name a wheel's folder, which has include/executorch and "
        "lib/libexecutorch.so, or the one that `cmake --install` filled, which has "
        "include/executorch and lib/cmake/ExecuTorch."
    )


def llm_kernels(executorch: Path, libtorch: Path) -> Runtime | None:
    """Return a wheel's kernels for language models, if this torch was installed beside it.

    They are linked with libtorch, so no other release of it will do.
    """
    library = executorch / "extension/llm/custom_ops/libcustom_ops_aot_lib.so"
    binding = next(executorch.glob("extension/pybindings/_C.*-linux-gnu.so"), None)
    if libtorch.parent != executorch.parent or not library.is_file() or binding is None:
        return None
    settings: dict[str, object] = {"LLM_KERNELS": library, "EXECUTORCH_BINDING": binding.name}
    return Runtime(library, settings, [library, libtorch / "lib/libtorch.so"])


def _version(root: Path) -> str:
    for wheel in importlib.metadata.distributions(name="executorch", path=[str(root.parent)]):
        return wheel.version
    header = root / "include/executorch/runtime/core/version.h"
    found = header.is_file() and re.search(rb'ET_VERSION "([\d.]+)"', header.read_bytes())
    return f"{found[1].decode()} (own build)" if found else "(own build)"


def _needed(*paths: Path) -> list[Path]:
    return [path for path in paths if _NEEDED.match(path.name)]
