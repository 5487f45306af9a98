"""`warpup run file.cu`."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from warpup.cli import app
from warpup.programs.process import Process
from warpup.runtime import nvcc

COMMAND = [sys.executable, "-c", "from warpup.cli import app; app()", "run"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, whose name a shell would mangle."""
    (folder := tmp_path / "é $HOME `x`, y").mkdir()
    monkeypatch.chdir(folder)
    return folder


def test_a_program_has_its_flags_arguments_input_and_folder(folder, place):
    (folder / "my headers").mkdir()
    Path("my headers/twice.h").write_text("__global__ void twice(int* x) { *x *= 2; }")
    Path("helper.c").write_text("int helper(void) { int new = FLAG; return new; }")
    Path("number").write_text("20")
    Path("a b.cu").write_bytes(b"""// \xd6\xd0 is not UTF-8
        #include <stdio.h>
        #include <twice.h>
        extern "C" int helper(void);
        int main(int argc, char** argv) {
            int *x, typed, sizes[] = {SIZES};
            cudaMallocManaged(&x, 4);
            fscanf(fopen("number", "r"), "%d", x), scanf("%d", &typed);
            twice<<<1, 1>>>(x);
            cudaThreadSynchronize();
            printf("%d %d %d %d %s|%s\\n", *x, typed, sizes[1], helper(), argv[1], argv[2]);
            return 7;
        }""")
    flags = ["-I", "my headers", "-DSIZES=3,4", "-D", "FLAG", "--", "-I", "c.cu $x"]
    result = subprocess.run(
        [*COMMAND, "a b.cu", "helper.c", *flags],
        input="9",
        capture_output=True,
        text=True,
        env=os.environ | ({"WARPUP_SIMULATE": "sm_75"} if place == "cpu" else {}),
    )
    assert (result.returncode, result.stdout) == (7, "40 9 4 1 -I|c.cu $x\n"), result.stderr
    assert "twice: 1 launch" in result.stderr
    assert ("T4 (sm_75)" in result.stderr) == (place == "cpu")
    assert sorted(os.listdir()) == ["a b.cu", "helper.c", "my headers", "number"]


def test_ctrl_c_leaves_nothing_behind(folder, tmp_path):
    Path("wait.cu").write_text("""#include <signal.h>
        #include <stdio.h>
        #include <unistd.h>
        int main() {
            signal(SIGINT, SIG_IGN);
            printf("%d\\n", getpid()), fflush(stdout), pause();
        }""")
    (scratch := tmp_path / "scratch").mkdir()
    with subprocess.Popen(
        [*COMMAND, "wait.cu"],
        stdout=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(scratch)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:
        program = int(command.stdout.readline())
        assert [*scratch.glob("warpup-*")]
        command.send_signal(signal.SIGINT)
    assert command.returncode == 130
    assert not Path(f"/proc/{program}").exists()
    assert not [*scratch.glob("warpup-*")]


def test_ctrl_c_as_the_program_starts_stops_it_too(monkeypatch):
    started, popen = [], subprocess.Popen

    def interrupted(*args, **options):
        started.append(popen(*args, **options))
        signal.raise_signal(signal.SIGINT)
        return started[0]

    monkeypatch.setattr(subprocess, "Popen", interrupted)
    with pytest.raises(KeyboardInterrupt):
        Process(["sleep", "60"], {}, in_cell=False)
    assert started[0].returncode == -signal.SIGKILL
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_library_is_named_on_the_simulator_and_linked_on_a_gpu(folder, place, monkeypatch):
    Path("blas.cu").write_text("""struct Context;
        extern "C" int cublasCreate_v2(Context**);
        int main() { Context* handle; return cublasCreate_v2(&handle); }""")
    monkeypatch.setenv("WARPUP_SIMULATE", "sm_80" if place == "cpu" else "")
    result = CliRunner().invoke(app, ["run", "blas.cu"])
    assert result.exit_code == (place == "cpu")
    assert ("lacks cublasCreate, of cuBLAS" in result.output) == (place == "cpu")


@pytest.mark.parametrize(
    ("arguments", "text", "words"),
    [
        (["absent.cu"], "", "There is no file absent.cu"),
        (["a.cu", "100"], "", "own arguments go after --"),
        (["a.cu", "-I", "absent"], "", "no folder of headers"),
        (["a.cu", "-D", "1x"], "", "A macro needs a C name"),
        (["a.cu"], '#include "absent.h"', "Name that header's folder with -I"),
        (["a.cu"], "\nint main() { return y; }", '\na.cu(2): error: identifier "y"'),
        (["a.cu"], "__global__ void k() {}", "There is no `main`"),
        (["a.cu"], "int f(int); int main() { return f(1); }", "uses f(int), which none"),
    ],
)
def test_bad_input_is_named(folder, arguments, text, words):
    Path("a.cu").write_text(text)
    result = CliRunner().invoke(app, ["run", *arguments])
    assert result.exit_code == 1
    assert words in result.output


def test_what_is_not_installed_is_named(folder, monkeypatch):
    Path("a.cu").write_text("int main() {}")
    found = nvcc.find_nvcc()
    monkeypatch.setattr(nvcc, "wheel_files", lambda pattern: [found])
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setenv("CUDA_HOME", str(folder))
    assert "apt-get install g++" in CliRunner().invoke(app, ["run", "a.cu"]).output
    monkeypatch.setattr(nvcc, "wheel_files", lambda pattern: [])
    assert "warpup[nvcc]" in CliRunner().invoke(app, ["run", "a.cu"]).output
