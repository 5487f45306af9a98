"""A map of a GPU and of one of its SMs, with what each part is for."""

from dataclasses import asdict

from warpup.hardware.cards import ARCHITECTURES, KB, REGISTERS_PER_SM, Architecture
from warpup.hardware.chips import CHIPS, Chip
from warpup.notebook.widgets.base import Widget

NAMES = {
    "sm": "SM",
    "scheduler": "Warp schedulers",
    "lanes": "Arithmetic lanes",
    "tensor": "Tensor cores",
    "registers": "Registers",
    "l1": "L1 and shared memory",
    "l2": "L2 cache",
    "dram": "DRAM",
    "link": "Link to the host",
    "distributor": "Work distributor",
    "tpc": "TPC",
    "gpc": "GPC",
    "graphics": "Graphics units",
}


def _descriptions(arch: Architecture, chip: Chip) -> dict[str, str]:
    card, sms, register_kb = arch.card, arch.sms, 4 * REGISTERS_PER_SM // KB
    graphics = (
        "The T4 is a graphics chip, with a raster engine in each GPC to turn triangles into pixels "
        "and a ray-tracing core in each SM."
        if chip.ray_tracing
        else f"The {card} was built for computing, and has no ray-tracing cores and little other "
        "graphics hardware, but each SM keeps four texture units for sampling images."
    )
    return {
        "sm": f"A streaming multiprocessor is the nearest thing to a CPU's core. The {card} has "
        f"{sms}. A block of threads runs on one SM from start to finish.",
        "scheduler": f"Each of an SM's four looks after up to {arch.warps_per_sm // 4} warps. In "
        "every cycle it can pick one that is ready, and issue that warp's next instruction.",
        "lanes": f"Each does one float32 multiply-add in a cycle. An SM has {chip.float_lanes}, so "
        f"the {card} has {chip.float_lanes * sms:,}: these are the advertised “CUDA cores”. Beside "
        "them are units for integers, for loads and stores, and for functions such as exp.",
        "tensor": f"They multiply small matrices, and do nothing else. An SM has "
        f"{chip.tensor_cores}. On 16-bit numbers they do many times the arithmetic of the lanes.",
        "registers": f"They hold each thread's own variables: {register_kb} KB in an SM, and "
        f"{register_kb * sms / KB:.0f} MB in all. A waiting warp keeps its registers, so switching "
        "to another warp costs nothing.",
        "l1": f"One array of {chip.l1_and_shared_kb} KB in each SM. Up to "
        f"{arch.shared_per_sm // KB} KB can be shared memory, which your code fills. The rest is "
        "the L1 cache, which the hardware fills.",
        "l2": f"{chip.l2_mb} MB that all the SMs share. Everything that goes to or from DRAM "
        "passes through it.",
        "dram": f"{chip.dram_gb} GB of {chip.dram}, beside the chip, delivering at most "
        f"{chip.dram_gbs:,} GB/s. Your tensors live here. Kernels call it global memory.",
        "link": f"{chip.link} carries at most {chip.link_gbs} GB/s each way between the CPU's "
        f"memory and the GPU's: DRAM is {chip.dram_gbs / chip.link_gbs:.0f} times as fast.",
        "distributor": "It takes a launch's blocks, and hands each to an SM that has room. You "
        "have no say in which.",
        "tpc": f"A texture processing cluster is a pair of SMs. The {card} has {sms // 2}. The "
        "name comes from graphics, and a kernel can ignore it.",
        "gpc": f"A graphics processing cluster is a group of TPCs. The {card} has {chip.gpcs}. "
        "Some TPCs are switched off at the factory, so how many each has can vary by chip.",
        "graphics": f"{graphics} This book's kernels leave all of these idle.",
    }


class ChipExplorer(Widget):
    def __init__(self) -> None:
        cards = {}
        for name, chip in CHIPS.items():
            arch = ARCHITECTURES[name]
            each, extra = divmod(arch.sms // 2, chip.gpcs)
            tpcs = [each + (gpc < extra) for gpc in range(chip.gpcs)]
            cards[arch.card] = asdict(chip) | {"tpcs": tpcs, "text": _descriptions(arch, chip)}
        data = {"cards": cards, "parts": list(NAMES.items())}
        super().__init__(data=data, settings={"card": "H100", "part": "sm"})
