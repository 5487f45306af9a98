"""Reads cubins with cuobjdump and nvdisasm."""

import re
import subprocess
import tempfile
from importlib.metadata import distribution
from pathlib import Path


def _run(tool: Path, cubin: bytes, *options: str) -> str:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [str(tool), *options, file.name]
        result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"{tool.name} could not read this kernel: {result.stderr.strip()}")
    return result.stdout


def resources(cubin: bytes, entry: str) -> dict[str, int]:
    """REG (for each thread), STACK and SHARED (static), among others."""
    from triton import knobs

    usage = _run(Path(knobs.nvidia.cuobjdump.path), cubin, "-res-usage")
    report = usage.partition(f"Function {entry}:\n")[2]
    return {key: int(value) for key, value in re.findall(r"(\w+):(\d+)", report.partition("\n")[0])}


def sass(cubin: bytes, entry: str) -> list[tuple[str, int]]:
    """Each label and instruction, with the number of the PTX line that it was made from."""
    # Triton's own nvdisasm does not know sm_103, sm_110 or sm_121.
    tool = distribution("nvidia-cuda-nvdisasm").locate_file("nvidia/cu13/bin/nvdisasm")
    sections = re.split(r"\.section\s+\.text\.", _run(Path(str(tool)), cubin, "-c", "-gp"))
    section = next(text for text in sections if text.startswith(f"{entry},"))
    rows, origin = [], 0
    for line in section.splitlines():
        if match := re.search(r'//## File "[^"]*", line (\d+)', line):
            origin = int(match[1])
        elif match := re.match(r"\s*/\*[0-9a-f]{4,}\*/\s+(.*?)\s*;", line):
            rows.append((f"    {match[1]}", origin))
        elif re.fullmatch(r"\.L_\w+:", line):
            rows.append((line, 0))
    while rows[-1][0].strip() == "NOP" or rows[-1][0].endswith(":"):  # padding after the end
        rows.pop()
    return rows
