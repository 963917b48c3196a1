"""Describe this machine's hardware, with nothing that identifies its owner."""

import os
import platform
import re
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from patternbench.records.manifest import Hardware

# The kernel lists here the AMD devices that can compute.
AMD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")
# Integrated graphics have less memory of their own than this, and Ollama leaves them idle.
MIN_AMD_BYTES = 3 * 2**30
# By system, what installs an Ollama that has the libraries for every GPU that it supports.
INSTALL = {
    "Windows": "winget install Ollama.Ollama",
    "Darwin": "brew install --cask ollama-app",
    "Linux": "curl -fsSL https://ollama.com/install.sh | sh",
}


def describe_hardware() -> Hardware:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return Hardware(
        system=f"{platform.system()} {platform.machine()}",
        cpu=_cpu(),
        cores=usable or 1,
        memory_gib=round(psutil.virtual_memory().total / 2**30, 1),
        gpus=gpus(),
    )


def gpus() -> list[str]:
    if (platform.system(), platform.machine()) == ("Darwin", "arm64"):
        return [_cpu()]
    return nvidia_gpus() + _amd()


def off_the_gpu(model: str, gpu_share: float | None) -> str | None:
    """Return a warning for a model that has only this share of itself in GPU memory."""
    if gpu_share and gpu_share < 1:
        return (
            f"only {gpu_share:.0%} of {model} fits in GPU memory, "
            "so latency includes work on the CPU."
        )
    if gpu_share == 0 and (found := gpus()):
        return (
            f"this machine has a GPU ({found[0]}), but {model} is running on the CPU. Unless "
            "another program holds the GPU's memory, Ollama's own installer fixes that:\n"
            f"    {INSTALL.get(platform.system(), INSTALL['Linux'])}"
        )
    return None


def model_memory(usable: Sequence[str]) -> int:
    """Return the bytes that a model can have: those of the largest GPU, or else the system's."""
    sizes = [int(found[1]) for gpu in usable if (found := re.search(r"(\d+) MiB", gpu))]
    return max(sizes) * 2**20 if sizes else psutil.virtual_memory().total


def nvidia_gpus() -> list[str]:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return []
    return _output("nvidia-smi", "--query-gpu=name,memory.total", "--format=csv,noheader")


def _amd() -> list[str]:
    found = []
    for node in sorted(AMD_NODES.glob("*")):
        with suppress(OSError, KeyError, ValueError):
            if int(_fields(node / "properties", " ")["simd_count"]):
                memory = int(_fields(node / "mem_banks/0/properties", " ")["size_in_bytes"])
                if memory >= MIN_AMD_BYTES:
                    found.append(f"AMD {(node / 'name').read_text().strip()}, {memory >> 20} MiB")
    return found


def _cpu() -> str:
    if platform.system() == "Darwin":
        return " ".join(_output("sysctl", "-n", "machdep.cpu.brand_string")) or platform.machine()
    with suppress(OSError, KeyError):
        return _fields(Path("/proc/cpuinfo"), ":")["model name"]
    return platform.processor() or platform.machine()


def _fields(path: Path, separator: str) -> dict[str, str]:
    pairs = (line.partition(separator) for line in path.read_text().splitlines())
    return {key.strip(): value.strip() for key, _, value in pairs}


def _output(*command: str) -> list[str]:
    """Return the lines that a program prints; none if it is missing or fails."""
    try:
        result = subprocess.run(command, capture_output=True, text=True, timeout=20, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    return result.stdout.strip().splitlines()
