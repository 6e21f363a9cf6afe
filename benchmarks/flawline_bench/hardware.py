"""Naming the machine on which a figure was measured."""

import platform
from importlib import metadata

import psutil

import flawline_engine  # noqa: F401 - switches telemetry off


def describe_machine() -> str:
    import openvino

    core = openvino.Core()
    bf16 = "with" if "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES") else "without"
    cores = len(psutil.Process().cpu_affinity()) if hasattr(psutil.Process, "cpu_affinity") else psutil.cpu_count()
    return (
        f"{core.get_property('CPU', 'FULL_DEVICE_NAME').strip()}, {cores} cores {bf16} bf16, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()} {platform.machine()}"
    )


def library_versions() -> dict[str, str]:
    wanted = {"flawline", "grpcio", "openvino", "onnxruntime", "onnxruntime-gpu", "tensorrt", "tensorrt_rtx"}
    installed = {package.name: package.version for package in metadata.distributions() if package.name in wanted}
    return {"Python": platform.python_version(), **dict(sorted(installed.items()))}
