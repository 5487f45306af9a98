"""A kernel as compiled for one architecture, at each level from source to machine code."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

from warpup.runtime import disassemble, ptx_text
from warpup.runtime.debug_info import CType, DebugInfo, plain_name
from warpup.runtime.kept_programs import KeptProgram
from warpup.runtime.sources import Source
from warpup.runtime.widths import Listing, changed_widths
from warpup.simulator.batch import Dim3
from warpup.simulator.faults import SourceLine
from warpup.simulator.program import Program
from warpup.simulator.ptx import Location, Locations


@dataclass(eq=False, repr=False)
class Compiled:
    """What `warpup.compile` returns.

    For readers: `name`, `arch`, `ttgir`, `ptx`, `sass`, `registers`, `shared_bytes` and
    `spill_bytes`. The rest serves the package.
    """

    name: str
    arch: str
    ptx: str
    ttgir: str | None  # Triton's intermediate form; None for CUDA C++
    threads: int | None  # in a block; None for CUDA C++, where the launch decides
    entry: str  # the name inside the PTX
    cubin: bytes
    source: Source
    dynamic_bytes: int = 0
    debug_build: Callable[[], bytes | None] | None = None  # a cubin made with -G, if it compiles

    def __repr__(self) -> str:
        return (
            f"{self.name} for {self.arch}: {self.registers} registers a thread, "
            f"{self.spill_bytes} bytes spilled, {self.shared_bytes:,} bytes of shared memory"
        )

    @cached_property
    def _resources(self) -> dict[str, int]:
        return disassemble.resources(self.cubin, self.entry)

    @cached_property
    def _sass(self) -> list[tuple[str, int]]:
        return disassemble.sass(self.cubin, self.entry)

    @cached_property
    def _program(self) -> KeptProgram:
        how = self.ptx, self.entry, self.source.locate
        return KeptProgram(partial(Program, *how, triton=bool(self.ttgir)))

    @property
    def program(self) -> Program:
        return self._program.get()

    @cached_property
    def static_bytes(self) -> int:
        """Of the __shared__ arrays that have a size."""
        return sum(ptx_text.sizes(ptx_text.used_by(self.ptx, self.entry), "shared").values())

    @cached_property
    def parameter_bytes(self) -> list[int]:
        return ptx_text.parameter_sizes(self.ptx, self.entry)

    @cached_property
    def cluster(self) -> Dim3:
        """As `__cluster_dims__` gives it."""
        head = self.ptx.partition(f".entry {self.entry}(")[2].partition("{")[0]
        sizes = re.findall(r"\d+", "".join(re.findall(r"\.reqnctapercluster([\d\s,]+)", head)))
        x, y, z, *_ = *map(int, sizes), 1, 1, 1
        return x, y, z

    @cached_property
    def waits_for_a_launch(self) -> bool:
        return "griddepcontrol.wait" in ptx_text.used_by(self.ptx, self.entry)

    @cached_property
    def syncs_its_grid(self) -> bool:
        """`this_grid().sync()` finds its counter through %envreg, which only a cooperative launch
        sets."""
        return "%envreg" in self.ptx and "%envreg" in ptx_text.used_by(self.ptx, self.entry)

    @cached_property
    def flags(self) -> dict[SourceLine, str]:
        levels = listings(self)
        return changed_widths(levels["PTX"], levels["SASS"])

    @cached_property
    def debug_info(self) -> DebugInfo | None:
        """This compiles the kernel again, so it is for a fault's message, or a struct argument."""
        cubin = self.debug_build and self.debug_build()
        return DebugInfo(cubin) if cubin else None

    @cached_property
    def _variable_bytes(self) -> dict[str, int]:
        spaces = ("shared", "global", "const")
        return {k: n for space in spaces for k, n in ptx_text.sizes(self.ptx, space).items()}

    @cached_property
    def _types(self) -> dict[str, CType | None]:
        """Those read so far. A trace asks for the name of every element that it meets."""
        return {}

    def _type_of(self, symbol: str) -> CType | None:
        if symbol not in self._variable_bytes or not self.debug_info:
            return None
        if symbol not in self._types:
            self._types[symbol] = self.debug_info.variable(symbol, self._variable_bytes[symbol])
        return self._types[symbol]

    def element(self, symbol: str, byte: int) -> str | None:
        """The C++ name of a byte of a variable, such as `tile[0][6]`, if it is known. Past the
        ends of an array, the first index runs on."""
        found = self._type_of(symbol)
        if found is None or not (found.item or 0 <= byte < found.size):
            return None
        return plain_name(symbol) + found.path(byte)

    def declared(self, symbol: str) -> str | None:
        """A variable's declaration, such as `float tile[32][33]`, if it is known."""
        found = self._type_of(symbol)
        return found.declaration(plain_name(symbol)) if found else None

    @property
    def sass(self) -> str:
        """The machine code."""
        return "".join(f"{text}\n" for text, _ in self._sass)

    @property
    def registers(self) -> int:
        """For each thread."""
        return self._resources["REG"]

    @property
    def shared_bytes(self) -> int:
        """For each block. For CUDA C++ this leaves out what a launch asks for."""
        return self.dynamic_bytes if self.ttgir else self.static_bytes

    @property
    def spill_bytes(self) -> int:
        """For each thread: the local memory that holds values for which there was no register."""
        arrays = sum(ptx_text.sizes(ptx_text.used_by(self.ptx, self.entry), "local").values())
        return max(self._resources["STACK"] - arrays, 0)


def _ttgir_rows(ttgir: str) -> list[tuple[str, Location]]:
    aliases = dict(re.findall(r"^(#loc\d*) = loc\((.*)\)$", ttgir, re.M))

    def chain(text: str) -> Location:
        if place := re.fullmatch(r'"(.*)":(\d+):\d+', text):
            return ((place[1], int(place[2])),)
        return sum((chain(aliases[name]) for name in re.findall(r"#loc\d*", text)), ())

    rows = []
    for line in ttgir.splitlines():
        if line.strip() and not line.startswith("#loc"):
            origin = re.search(r"loc\((#loc\d*)\)$", line)
            text = re.sub(r' loc\((?:#loc\d*|"\w+"\(#loc\d*\))\)', "", line)
            rows.append((text, chain(origin[1]) if origin else ()))
    return rows


def listings(compiled: Compiled) -> dict[str, Listing]:
    """The kernel's TTGIR (for Triton), PTX and SASS, without comments or debugging directives."""
    locate, locations = compiled.source.locate, Locations(compiled.ptx)
    nowhere = line = locate(())
    ptx: Listing = []
    origins = [nowhere]  # by the number of the PTX line
    inside = False
    for text in compiled.ptx.splitlines():
        code = re.sub(r"\s+", " ", text.partition("//")[0]).strip()
        if start := re.search(r"\.(?:entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)", code):
            inside = start[1] == compiled.entry
        inside &= not code.startswith((".file", ".section"))
        if code.startswith(".loc "):
            line = locate(locations.read(text))
        elif inside and code and not re.fullmatch(r"\$L__(tmp|func_)\w+:", code):
            is_label = code.endswith(":")
            ptx.append(
                (code if is_label or start else f"    {code}", nowhere if is_label else line)
            )
        origins.append(line)

    levels = {"PTX": ptx, "SASS": [(text, origins[number]) for text, number in compiled._sass]}
    if compiled.ttgir is None:
        return levels
    return {"TTGIR": [(text, locate(at)) for text, at in _ttgir_rows(compiled.ttgir)], **levels}


def loop_bodies(compiled: Compiled) -> list[list[str]]:
    """The lines of each loop in the SASS, in the order in which the loops end."""
    rows = compiled.sass.splitlines()
    labels = {row[:-1]: position for position, row in enumerate(rows) if row.endswith(":")}
    bodies = []
    for end, row in enumerate(rows):
        branch = re.search(r"\bBRA\b.*`\((\S+)\)", row)
        if branch and labels[branch[1]] < end - 1:  # a kernel ends in a branch to itself
            bodies.append(rows[labels[branch[1]] : end + 1])
    return bodies


def loops(compiled: Compiled) -> list[Counter[str]]:
    """For each loop, how many instructions of each kind its body holds."""
    texts = ("\n".join(body) for body in loop_bodies(compiled))
    return [Counter(re.findall(r"^ +(?:@\S+ )?(\w+)", text, re.M)) for text in texts]
