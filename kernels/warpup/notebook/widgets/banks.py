"""One warp's access to shared memory, bank by bank and wavefront by wavefront."""

from collections.abc import Mapping, Sequence
from typing import Any

from warpup.hardware.banks import passes, wavefronts
from warpup.notebook.widgets.base import Widget
from warpup.simulator.profile import Profile


def _access(
    name: str, source: str, addresses: Sequence[int], width: int, *, pairing: bool
) -> dict[str, Any]:
    served = passes(addresses, width, pairing=pairing)
    return {
        "name": name,
        "source": source,
        "addresses": addresses,
        "width": width,
        "passes": served,
    }


def _accesses(profile: Profile) -> list[dict[str, Any]]:
    """For each line and kind of instruction, the dearest request that any warp made."""
    result = []
    for line in profile.lines:
        sites = sorted((s for s in line.sites if s.space == "shared"), key=lambda s: s.worst_cost)
        for opcode, site in {site.opcode: site for site in sites}.items():
            name = f"line {line.line}: {opcode.replace('.sync.aligned', '')}"
            pairing = opcode.startswith("ld.")
            result.append(
                _access(name, line.source, site.worst_addresses, site.width, pairing=pairing)
            )
    return result


def _opening(accesses: list[dict[str, Any]], show: str) -> dict[str, Any]:
    dearest = max(accesses, key=lambda access: len(access["passes"]))
    return next((access for access in accesses if show in access["name"]), dearest)


class Banks(Widget):
    """Each entry is a profile from `warpup.simulate`, or a load as (32 byte addresses, width).

    Each opens on its first access whose name contains `show`, or else on its dearest.
    """

    def __init__(
        self, sources: Mapping[str, Profile | tuple[Sequence[int], int]], show: str = ""
    ) -> None:
        groups = {}
        for name, source in sources.items():
            if isinstance(source, Profile):
                groups[name] = _accesses(source)
                if not groups[name]:
                    raise ValueError(f"The launches in `{name}` never touched shared memory.")
            else:
                addresses, width = source
                wavefronts(addresses, width)  # checks them
                row = [int(address) for address in addresses]
                groups[name] = [_access(f"{width}-byte load", "", row, width, pairing=True)]
            for index, access in enumerate(groups[name]):
                access["key"] = f"{name} {index}"
        opening = {name: _opening(accesses, show)["key"] for name, accesses in groups.items()}
        first = next(iter(groups))
        super().__init__(
            data={"groups": groups, "opening": opening},
            settings={"group": first, "access": opening[first], "lane": 0},
        )
