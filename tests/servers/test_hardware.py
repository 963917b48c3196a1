import platform

import pytest

from patternbench.servers import hardware


@pytest.fixture(autouse=True)
def bare_linux(monkeypatch, tmp_path):
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    monkeypatch.setattr(hardware, "AMD_NODES", tmp_path / "nodes")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def program(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def test_a_machine_without_a_gpu():
    machine = hardware.describe_hardware()
    assert machine.gpus == []
    assert machine.cores >= 1


def test_nvidia_counts_only_when_it_works_and_is_visible(tmp_path, monkeypatch):
    program(tmp_path / "nvidia-smi", "echo no driver; exit 9")
    assert hardware.gpus() == []
    program(tmp_path / "nvidia-smi", "echo 'RTX 4090, 24564 MiB'")
    assert hardware.gpus() == ["RTX 4090, 24564 MiB"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert hardware.gpus() == []


def test_amd_leaves_out_the_cpu_and_integrated_graphics(tmp_path):
    for number, (units, gib) in enumerate([(0, 64), (4, 1), (192, 24)]):
        node = tmp_path / "nodes" / str(number)
        (node / "mem_banks/0").mkdir(parents=True)
        (node / "properties").write_text(f"simd_count {units}\n")
        (node / "mem_banks/0/properties").write_text(f"size_in_bytes {gib << 30}\n")
        (node / "name").write_text("navi31\n")
    assert hardware.gpus() == ["AMD navi31, 24576 MiB"]


def test_apple_silicon_is_a_gpu(tmp_path, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    program(tmp_path / "sysctl", "echo Apple M2")
    assert hardware.gpus() == ["Apple M2"]
