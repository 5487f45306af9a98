"""Nsight Compute's names for what a profile counts, and the two side by side."""

from typing import NamedTuple

from warpup.hardware.sectors import SECTOR
from warpup.measure.recordings import Row
from warpup.simulator.profile import Profile

SECTORS = {
    "global_load_sectors": "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum",
    "global_store_sectors": "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum",
}
WAVEFRONTS = {
    "shared_load_wavefronts": "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_ld.sum",
    "shared_store_wavefronts": "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_st.sum",
}
# The store counter above leaves out what cp.async writes.
COPIES = "smsp__sass_l1tex_data_pipe_lsu_wavefronts_mem_shared_op_ldgsts.sum"
L2 = "lts__t_sectors_srcunit_tex.sum"  # that the SMs asked of the L2 cache
DRAM = ("dram__bytes_read.sum", "dram__bytes_write.sum")


def as_profile(row: Row) -> dict[str, int]:
    """A small or probe row's counts, under the names that a profile gives them."""
    counts = {name: row["counters"][metric] for name, metric in (SECTORS | WAVEFRONTS).items()}
    counts["shared_store_wavefronts"] += row["counters"][COPIES]
    return counts


class Comparison(NamedTuple):
    step: str
    counter: str  # a profile's attribute
    simulated: int
    counted: int
    flagged: bool  # ptxas changed a line that adds to this counter


def traffic(row: Row) -> dict[str, int]:
    """Bytes at each level, from a full-size row of the recording `counters`."""
    counted = row["counters"]
    return {
        "requested": SECTOR * sum(counted[name] for name in SECTORS.values()),
        "l2": SECTOR * counted[L2],
        "dram": sum(counted[name] for name in DRAM),
    }


def comparisons(step: str, profile: Profile, row: Row) -> list[Comparison]:
    """Each count that either side has, for one launch."""
    result = []
    for counter, counted in as_profile(row).items():
        flagged = any(getattr(line, counter) and line.flagged for line in profile.lines)
        if (simulated := getattr(profile, counter)) or counted:
            result.append(Comparison(step, counter, simulated, counted, flagged))
    return result
