import os
from types import SimpleNamespace

import pytest
import torch
from IPython.core.error import UsageError

from warpup.notebook import magics
from warpup.runtime import nvcc
from warpup.runtime.cuda_kernel import kernel_file
from warpup.runtime.nvrtc import CompileError

PROGRAM = kernel_file("lessons/first_kernels/steps/vector_add_program.cu").source
needs_nvcc = pytest.mark.skipif(nvcc.find_nvcc() is None, reason="needs nvcc")


def cuda_cell(cell, line=""):
    registered = []
    shell = SimpleNamespace(register_magic_function=lambda magic, kind: registered.append(magic))
    magics.register(shell)
    registered[0](line, cell)


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def pretend_gpu(monkeypatch):
    monkeypatch.setattr(nvcc, "default_device", lambda: torch.device("cuda"))
    monkeypatch.setattr(nvcc, "arch_of", lambda device: "sm_75")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (PROGRAM, True),
        ("int\nmain (int argc, char** argv) {}", True),
        ('const char* s = "//"; int main() {}', True),
        ("// int main() {}\n__global__ void k() {}", False),
        ('__global__ void k() { printf("int main()"); }', False),
        ("__device__ int main_loop(int i) { return i; }", False),
    ],
    ids=["chapter", "spaced", "after a string", "comment", "string", "longer name"],
)
def test_a_program_is_a_source_with_a_main(source, expected):
    assert nvcc.is_program(source) == expected


def test_without_a_gpu_the_cell_says_why_and_does_not_raise(monkeypatch, capsys):
    monkeypatch.setenv("WARPUP_SIMULATE", "sm_80")
    cuda_cell(PROGRAM)
    assert "was not run: no GPU is in use" in capsys.readouterr().out


def test_without_nvcc_the_cell_says_why(pretend_gpu, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    cuda_cell(PROGRAM)
    assert "was not run: nvcc" in capsys.readouterr().out


def test_a_program_takes_no_kernel_name():
    with pytest.raises(UsageError, match="takes nothing after"):
        cuda_cell(PROGRAM, "add")


def test_the_cell_builds_for_this_card_in_a_folder_that_is_removed(
    pretend_gpu, monkeypatch, tmp_path, capsys
):
    writes_a_program = """printf '#!/bin/sh\\npwd\\necho %s\\n' "$*" > program; chmod +x program"""
    script(tmp_path / "nvcc", writes_a_program)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    cuda_cell(PROGRAM)
    folder, arguments = capsys.readouterr().out.splitlines()
    assert "code=sm_75" in arguments
    assert "warpup-" in folder
    assert not os.path.exists(folder)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("echo sorry >&2; exit 3", "exited with status 3.\nsorry"),
        ("kill -SEGV $$", "died: Segmentation fault"),
        ("yes", "stopped after printing 1,048,576 bytes"),
    ],
)
def test_a_failure_says_what_happened(tmp_path, body, message):
    with pytest.raises(nvcc.ProgramError, match=message):
        nvcc.run(script(tmp_path / "program", body))


def test_a_program_that_never_ends_is_stopped_with_its_children(tmp_path):
    endless = script(tmp_path / "program", "sleep 100000 &\nwait")
    with pytest.raises(nvcc.ProgramError, match=r"stopped after 0\.2 seconds"):
        nvcc.run(endless, seconds=0.2)


@needs_nvcc
def test_the_chapters_program_builds_and_its_checks_notice_a_missing_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    first_call = PROGRAM[: PROGRAM.index("cudaMalloc")].count("\n") + 1
    with pytest.raises(nvcc.ProgramError, match=f"status 1.\nline {first_call}: "):
        nvcc.run(nvcc.build(PROGRAM, "sm_90", tmp_path))


@needs_nvcc
def test_a_mistake_is_reported_at_the_cells_line(pretend_gpu):
    with pytest.raises(UsageError, match=r'program.cu\(3\): error: identifier "y"') as caught:
        cuda_cell("int main() {\n    return y;\n}")
    assert isinstance(caught.value.__context__, CompileError)


@pytest.mark.gpu
@needs_nvcc
def test_the_chapters_program_runs(capsys):
    cuda_cell(PROGRAM)
    assert capsys.readouterr().out == "3907 blocks of 256 threads made 1000000 sums: 0 wrong\n"


@pytest.mark.gpu
@needs_nvcc
@pytest.mark.parametrize(
    ("old", "new", "noticed_by"),
    [
        ("int threads = 256;", "int threads = 2048;", "cudaGetLastError"),
        (">>>(device_a,", ">>>(nullptr,", "cudaDeviceSynchronize"),
    ],
)
def test_the_programs_checks_catch_a_bad_launch_and_a_bad_address(old, new, noticed_by):
    line = PROGRAM[: PROGRAM.index(noticed_by)].count("\n") + 2
    with pytest.raises(UsageError, match=f"status 1.\nline {line}: "):
        cuda_cell(PROGRAM.replace(old, new))
