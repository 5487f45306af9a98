"""Whether this machine has the compilers and a usable GPU, and what to do when it has not."""

import shutil
import subprocess
import warnings
from functools import cache
from importlib.util import find_spec

import torch

CUDA_12_INSTALL = (
    "pip install --force-reinstall torch==2.11.0 --index-url https://download.pytorch.org/whl/cu128"
)
NO_COMPILER = (
    "Triton and NVRTC, the compilers that kernels need, are not installed; they are made for "
    "Linux only. Open the chapter on Colab, or use the repository's dev container "
    "(.devcontainer). Widgets and recordings work here without them."
)


@cache
def has_compilers() -> bool:
    return all(find_spec(name) is not None for name in ("triton", "cuda"))


def require_compilers() -> None:
    if not has_compilers():
        raise RuntimeError(NO_COMPILER)


def nvrtc_version() -> str:
    from cuda.bindings import nvrtc

    _, major, minor = nvrtc.nvrtcVersion()
    return f"{major}.{minor}"


def triton_problem(capability: int) -> str | None:
    if capability != 110:
        return None
    from triton import knobs

    if int(knobs.nvidia.ptxas_blackwell.version.partition(".")[0]) >= 13:
        return None
    return (
        "Triton's own ptxas is too old for sm_110. Set TRITON_PTXAS_BLACKWELL_PATH to the ptxas "
        "of CUDA 13 or newer."
    )


def installed_card() -> tuple[str, str] | None:
    """The name and driver version of the first card that the driver lists, usable or not."""
    if shutil.which("nvidia-smi") is None:
        return None
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    result = subprocess.run(query, capture_output=True, text=True, timeout=60)
    name, comma, driver = result.stdout.partition("\n")[0].rpartition(",")
    return (name.strip(), driver.strip()) if result.returncode == 0 and comma else None


def gpu_problem() -> str | None:
    """Why a card that is present cannot be used. None if it can, or if there is no card."""
    with warnings.catch_warnings(action="ignore"):  # torch's own warning gives no remedy
        available = torch.cuda.is_available()
    if available:
        major, minor = torch.cuda.get_device_capability()
        if torch.version.hip is None and (major, minor) >= (7, 5):
            return triton_problem(10 * major + minor)
        return (
            f"The book's kernels need an NVIDIA T4 (sm_75) or newer, and this is a "
            f"{torch.cuda.get_device_name()}. Set WARPUP_SIMULATE=sm_80 to use the simulator."
        )
    card = installed_card()
    if card is None:
        return None
    return (
        f"This machine has a {card[0]} with driver {card[1]}, but torch {torch.__version__} cannot "
        "use it. The CUDA 13 build of torch needs driver 580 or newer. Install the CUDA 12.8 "
        f"build, and restart Python:\n    {CUDA_12_INSTALL}\n"
        "Or set WARPUP_SIMULATE=sm_80 to use the simulator."
    )


def shared_limit(device: int | None = None) -> int:
    """The most shared memory, in bytes, that a block on this GPU can ask for."""
    properties = torch.cuda.get_device_properties(device)
    return int(properties.shared_memory_per_block_optin)  # type: ignore[attr-defined]
