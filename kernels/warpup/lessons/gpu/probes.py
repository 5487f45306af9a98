"""What a GPU says about itself, and what small probes find out, for the experiment `machine`."""

from collections.abc import Callable
from functools import partial

import torch

from warpup.hardware.cards import KB, WARP_SIZE
from warpup.measure.recordings import Row
from warpup.measure.timing import time_in_turns
from warpup.runtime.cuda_kernel import CudaKernel, kernel_file
from warpup.runtime.toolchain import shared_limit

STAY_NS = 100_000  # how long a block of where_and_when keeps its place
LINE = 128  # bytes in a cache line; a chain has one link in each
CHAIN_KB = (8, 16, 24, 48, 96, 160, 192, 384)
LEVEL_BYTES = {"shared": 8 * KB, "l1": 8 * KB, "l2": 1024 * KB, "dram": 512 * KB * KB}


def probe(file: str, name: str | None = None) -> CudaKernel:
    return kernel_file(f"lessons/gpu/steps/{file}.cu", name or file)


def device() -> list[Row]:
    from cuda.bindings import driver

    card = torch.cuda.get_device_properties()
    _, handle = driver.cuDeviceGet(torch.cuda.current_device())

    def ask(name: str) -> int:
        attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        status, value = driver.cuDeviceGetAttribute(attribute, handle)
        if status != driver.CUresult.CUDA_SUCCESS:
            raise RuntimeError(f"The driver does not give this card's {name}: {status.name}.")
        return int(value)

    return [
        {
            "part": "device",
            "name": card.name,
            "arch": f"sm_{card.major}{card.minor}",
            "sms": card.multi_processor_count,
            "threads_per_sm": card.max_threads_per_multi_processor,
            "registers_per_sm": ask("MAX_REGISTERS_PER_MULTIPROCESSOR"),
            "shared_per_sm": ask("MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"),
            "l2_bytes": ask("L2_CACHE_SIZE"),
            "memory_bytes": card.total_memory,
            "clock_khz": ask("CLOCK_RATE"),
            "memory_clock_khz": ask("MEMORY_CLOCK_RATE"),
            "bus_bits": ask("GLOBAL_MEMORY_BUS_WIDTH"),
        }
    ]


def _sms_and_threads() -> tuple[int, int]:
    card = torch.cuda.get_device_properties()
    return card.multi_processor_count, card.max_threads_per_multi_processor


def _staying() -> tuple[int, int, Callable[[int], None], list[torch.Tensor]]:
    """Blocks that fill half an SM each: their size, how many fit, a launcher and its outputs."""
    sms, threads_per_sm = _sms_and_threads()
    threads, slots, kernel = threads_per_sm // 2, 2 * sms, probe("where_and_when")
    dtypes = (torch.int32, torch.int64, torch.int64)
    notes = [torch.zeros(3 * slots, dtype=dtype, device="cuda") for dtype in dtypes]
    return threads, slots, lambda blocks: kernel[blocks, threads](*notes, STAY_NS), notes


def placement() -> list[Row]:
    threads, slots, launch, notes = _staying()
    blocks = 2 * slots + slots // 4
    for _ in range(2):  # the first launch also loads the code
        launch(blocks)
    sm, start, end = (note[:blocks].cpu() for note in notes)
    times = {"start_ns": (start - start.min()).tolist(), "end_ns": (end - start.min()).tolist()}
    return [{"part": "placement", "threads": threads, "slots": slots, "sm": sm.tolist(), **times}]


def waves() -> list[Row]:
    threads, slots, launch, _ = _staying()
    counts = (1, slots // 2, slots, slots + 1, 2 * slots, 2 * slots + 1)
    samples = time_in_turns({str(blocks): partial(launch, blocks) for blocks in counts}, rounds=2)
    return [
        {"part": "waves", "threads": threads, "slots": slots, "blocks": int(blocks), "ms": ms}
        for blocks, ms in samples.items()
    ]


def _chase(kernel: CudaKernel, size: int, shared_bytes: int = 0) -> Row:
    """Cycles and nanoseconds for one load, on a chain that goes round `size` bytes."""
    n, lines, steps = size // 4, size // LINE, 8192
    chain = torch.arange(LINE // 4, n + LINE // 4, dtype=torch.int32, device="cuda").remainder_(n)
    results = torch.zeros(5, 3, dtype=torch.int64, device="cuda")
    for sample, result in enumerate(results):
        # On a chain too long to go round, each sample walks a stretch that no cache has seen.
        first = sample * 2**16 % lines * (LINE // 4)
        kernel[1, 1, shared_bytes](chain, first, min(2 * lines, 2**14), steps, result)
    cycles, ns = ([round(t / steps, 1) for t in results[:, i].tolist()] for i in (1, 2))
    return {"bytes": size, "cycles": cycles, "ns": ns}


def latency() -> list[Row]:
    in_global, in_shared = probe("chase"), probe("chase", "chase_shared")
    return [
        {"part": "latency", "name": name, **_chase(in_shared if name == "shared" else in_global, n)}
        for name, n in LEVEL_BYTES.items()
    ]


def split() -> list[Row]:
    """The same chains, while the block holds shared memory that it never touches."""
    most, found = shared_limit(), []
    for shared in (0, (most // KB // 2 + 8) * KB, most):
        kernel = CudaKernel(probe("chase").source, "chase")  # new, since opting in to more lasts
        for kb in CHAIN_KB:
            found.append({"part": "split", "shared": shared, **_chase(kernel, kb * KB, shared)})
    return found


def hiding() -> list[Row]:
    """Reading speed against the number of warps on each SM."""
    sms, threads_per_sm = _sms_and_threads()
    most = threads_per_sm // WARP_SIZE
    x = torch.randn(2**27, device="cuda")
    totals = torch.empty(sms * threads_per_sm, device="cuda")
    settings, calls = [], {}
    for width, name in ((4, "read_floats"), (16, "read_float4s")):
        kernel = probe("read_all", name)
        for warps in sorted({1, 2, 4, 8, 16, 32, most}):
            blocks = 1 if warps <= 32 else 2
            launch = kernel[sms * blocks, WARP_SIZE * warps // blocks]
            calls[f"{name} {warps}"] = partial(launch, x, totals, len(x))
            settings.append({"part": "hiding", "width": width, "warps": warps, "bytes": x.nbytes})
    samples = time_in_turns(calls, rounds=3).values()
    return [{**setting, "ms": ms} for setting, ms in zip(settings, samples, strict=True)]


PARTS: dict[str, Callable[[], list[Row]]] = {
    part.__name__: part for part in (device, placement, waves, latency, split, hiding)
}


def peak_gigabytes_per_second(card: Row) -> float:
    """Every wire of the memory bus carries two bits in each cycle of the memory's clock."""
    return float(2 * card["memory_clock_khz"] * card["bus_bits"] / 8 / 1e6)
