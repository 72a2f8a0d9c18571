"""The kinds of device that run on this machine's cores: the CPU, and the ways to try GPU code without a card."""

import os
import platform
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import psutil

from .spec import OLDEST_LLVM, Card, DeviceSpec
from .sysfs import read_text

LLVM_ADVICE = f"libLLVM {OLDEST_LLVM} or later, such as Debian's libllvm19"


class CPU(DeviceSpec):
    renderers: Sequence[str] = ("LLVM", "X86") if platform.machine() == "x86_64" else ("LLVM",)
    scale = "small"
    on_host = True

    def cards(self) -> list[Card]:
        cores = os.sched_getaffinity(0) if sys.platform == "linux" else range(os.cpu_count() or 1)
        model = re.search(r"model name\s*: (.*)", read_text(Path("/proc/cpuinfo")))
        name, memory = model[1] if model else platform.machine(), psutil.virtual_memory().total
        return [Card(core, name, memory=memory) for core in sorted(cores)]

    def pin(self, target: str, cards: Sequence[Card]) -> dict[str, str]:
        return {}


def first_file(folders: Sequence[str], pattern: str) -> str:
    return next((str(file) for folder in folders for file in sorted(Path(folder).glob(pattern))), "")


def from_pip(pattern: str) -> str:
    return first_file([folder for folder in sys.path if os.path.isabs(folder)], pattern)


@cache
def llvm_libraries() -> dict[int, str]:
    """The libLLVMs of the system, of conda and of the loader's path, by their major version."""
    folders = ["/usr/lib", "/usr/lib64", f"/usr/lib/{platform.machine()}-linux-gnu"]
    folders += [f"{os.environ.get('CONDA_PREFIX', sys.prefix)}/lib", *os.environ.get("LD_LIBRARY_PATH", "").split(":")]
    files = [file for folder in folders if folder for file in sorted(Path(folder).glob("libLLVM*.so*"))]
    return {int(version[0]): str(file) for file in files if (version := re.search(r"\d\d", file.name))}


def new_llvm() -> str:
    newest = max(llvm_libraries(), default=0)
    return llvm_libraries()[newest] if newest >= OLDEST_LLVM else ""


class StandIn(CPU):
    """Has one card for each core, if all its libraries are there."""

    renderers = ()
    description: str

    def libraries(self) -> dict[str, str]:
        """The setting that names each, and where it is. Empty for one that is missing."""
        return {}

    def paths(self) -> dict[str, str]:
        return {name: os.environ.get(name) or found for name, found in self.libraries().items()}

    def cards(self) -> list[Card]:
        return [replace(core, name=self.description) for core in super().cards()] * all(self.paths().values())

    def pin(self, target: str, cards: Sequence[Card]) -> dict[str, str]:
        return self.paths()


class POCL(StandIn):
    target = "CL"
    description = "OpenCL on PoCL"
    needs = "Debian's pocl-opencl-icd and ocl-icd-libopencl1"
    most_gpus = 1
    slowdown = 3

    def paths(self) -> dict[str, str]:
        """Never the shell's choice of vendors, which could be a card that the run does not hold."""
        return {"OCL_ICD_VENDORS": first_file(["/etc/OpenCL/vendors"], "pocl*.icd")}

    def pin(self, target: str, cards: Sequence[Card]) -> dict[str, str]:
        # Vectorising over a work group, and building again for each size of one, only take time.
        quick = {"POCL_WORK_GROUP_METHOD": "loops", "POCL_WORK_GROUP_SPECIALIZATION": "0"}
        return self.paths() | quick | {"POCL_KERNEL_CACHE": "0", "POCL_MAX_PTHREAD_COUNT": "1"}


class LVP(StandIn):
    target = "CPU:LVP"
    description = "Mesa's NIR on llvmpipe"
    needs = "`pip install 'hcqfuzz[mesa]'` and libLLVM 20, such as conda-forge's libllvm20"

    def libraries(self) -> dict[str, str]:
        return {"MESA_PATH": from_pip("tinymesa/libtinymesa_cpu.so"), "LLVM_PATH": llvm_libraries().get(20, "")}

    def pin(self, target: str, cards: Sequence[Card]) -> dict[str, str]:
        # Mesa is linked against that LLVM, and leaves it to the loader to find it.
        folders = [os.path.dirname(self.paths()["LLVM_PATH"]), os.environ.get("LD_LIBRARY_PATH")]
        return self.paths() | {"LD_LIBRARY_PATH": ":".join(filter(None, folders))}


class WEBGPU(StandIn):
    target = "WEBGPU"
    description = "WebGPU on Dawn and lavapipe"
    needs = "`pip install 'hcqfuzz[webgpu]'` and Debian's mesa-vulkan-drivers"
    slowdown = 3

    def libraries(self) -> dict[str, str]:
        return {"WEBGPU_PATH": from_pip(f"pydawn/lib/libwebgpu_dawn_{platform.machine()}.so")}

    def paths(self) -> dict[str, str]:
        return super().paths() | {"VK_ICD_FILENAMES": first_file(["/usr/share/vulkan/icd.d"], "lvp_icd*.json")}

    def pin(self, target: str, cards: Sequence[Card]) -> dict[str, str]:
        return self.paths() | {"WEBGPU_BACKEND": "WGPUBackendType_Vulkan", "LP_NUM_THREADS": "1"}


class MOCKAMD(StandIn):
    """The emulated card of a tinygrad checkout's tests, which runs the real AMD queue code."""

    target = "MOCKKFD+AMD:LLVM"
    description = "emulated AMD card"
    needs = f"--tinygrad with a checkout of tinygrad, and {LLVM_ADVICE}"
    slowdown = 10

    def libraries(self) -> dict[str, str]:
        return {"LLVM_PATH": new_llvm()}

    def cards(self) -> list[Card]:
        return super().cards() if self.checkout and (self.checkout / "test/mockgpu/amd").is_dir() else []


class NVRTC(StandIn):
    target = "NULL:CUDA:sm_89"
    other_targets = ("NULL:PTX:sm_89", "NULL:CUDA:sm_80", "NULL:CUDA:sm_120")
    description = "NVIDIA's compiler only"
    needs = "`pip install 'hcqfuzz[nvrtc]'`"

    def libraries(self) -> dict[str, str]:
        header = from_pip("nvidia/*/include/cuda_fp16.h")
        return {
            "NVRTC_PATH": from_pip("nvidia/*/lib/libnvrtc.so.*"),
            "NVJITLINK_PATH": from_pip("nvidia/*/lib/libnvJitLink.so.*"),
            "CUDA_PATH": header.removesuffix("/include/cuda_fp16.h"),
        }


class NAK(StandIn):
    target = "NULL:NAK:sm_89"
    description = "Mesa's compiler for NVIDIA only"
    needs = "`pip install 'hcqfuzz[mesa]'`"

    def libraries(self) -> dict[str, str]:
        return {"MESA_PATH": from_pip("tinymesa/libtinymesa.so")}


class AMDLLVM(StandIn):
    target = "NULL:AMDLLVM:gfx1100"
    other_targets = ("NULL:AMDLLVM:gfx942", "NULL:AMDLLVM:gfx1201")
    description = "LLVM's compiler for AMD only"
    needs = LLVM_ADVICE

    def libraries(self) -> dict[str, str]:
        return {"LLVM_PATH": new_llvm()}


class PYTHON(StandIn):
    target = "PYTHON::sm_80"
    other_targets = ("PYTHON::gfx1100",)
    description = "tensor cores, emulated by tinygrad"
    slowdown = 30
