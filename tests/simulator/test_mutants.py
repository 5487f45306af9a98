"""Takes each barrier, wait, fence and atomic out of the book's kernels in turn. The simulator must
report a fault, or SURVIVORS must say why it does not."""

import copy
import re
from collections import defaultdict
from dataclasses import replace

import pytest
import torch

import warpup
from warpup import KernelFault, basics
from warpup.basics.launching import STEPS
from warpup.lessons.backward.steps.atomic import atomic
from warpup.lessons.catalogue import modules
from warpup.lessons.hopper.kernels import STEPS as HOPPER
from warpup.lessons.hopper.kernels import on_hopper
from warpup.lessons.layers.steps.layer_norm_op import BLOCKS, define_layer_norm
from warpup.lessons.swizzles.kernels import KERNELS
from warpup.lessons.tensor_cores.by_hand import by_hand
from warpup.notebook.exercises.kinds import Coding
from warpup.notebook.exercises.marking import define, mark
from warpup.ops.attention.reference import random_inputs
from warpup.ops.layers import api as layers
from warpup.runtime import target
from warpup.runtime.collector import collector_paused
from warpup.runtime.cuda_kernel import kernel_file
from warpup.runtime.simulation import simulate_launch
from warpup.simulator.ptx import Locations
from warpup.simulator.settings import Settings

ATOMIC = re.compile(
    r"(?P<guard>@\S+ )?\batom\.global\S*\.(?P<op>add|or)\.(?:\w+\.)*(?P<type>[ubf]32)\s+"
    r"(?P<old>\S+), (?P<at>\[[^\]]*\]), (?P<value>[^;]*);"
)
CHANGES = {
    "barrier": (r"\bbar\.(sync|warp\.sync)\s[^;]*;", ""),
    "copy wait": (r"\bcp\.async\.wait_(group|all)[^;]*;", ""),
    "signal": (r"\bbar\.arrive\s[^;]*;", ""),
    "mbarrier wait": (r"mbarrier\.try_wait\S*\s+(\w+),[^;]*;", r"mov.pred \1, 1;"),
    "mbarrier arrival": (r"\bmbarrier\.arrive[^;]*;", ""),
    "proxy fence": (r"\bfence\.proxy[^;]*;", ""),
    "store wait": (r"\bcp\.async\.bulk\.wait_group[^;]*;", ""),
    "wgmma fence": (r"\bwgmma\.fence[^;]*;", ""),
    "wgmma commit": (r"\bwgmma\.commit_group[^;]*;", ""),
    "wgmma wait": (r"\bwgmma\.wait_group[^;]*;", ""),
    "atomic": (
        ATOMIC,
        r"{ .reg .b32 sum; \g<guard>ld.global.b32 \g<old>, \g<at>; "
        r"\g<op>.\g<type> sum, \g<old>, \g<value>; \g<guard>st.global.b32 \g<at>, sum; }",
    ),
}
# By kind, and words of the line.
SURVIVORS = {
    ("proxy fence", "init_barriers"): "each mbarrier's init has one, and the next one serves too",
    ("proxy fence", ".init("): "the fence after an mbarrier's init is not checked",
    ("barrier", "        __syncthreads();"): "one warp's wgmma wait is taken for its warpgroup's",
    ("store wait", "store(on"): "a block with one tile has no earlier store to wait for",
    ("barrier", "store(on"): "nor any such wait to pass on to its other lanes",
    ("wgmma fence", "start_pv"): "no register has changed since the fence of start_qk",
    ("barrier", "wait_at"): "the last one only takes up a signal, which nothing comes after",
    ("wgmma commit", "start_qk"): "K is released early, but the producer first waits for a later V",
    ("wgmma wait", "wgmma_wait<1>"): "likewise",
    ("mbarrier arrival", "release("): "a block with one tile never reuses its last slots",
}


def part_one():
    shapes = {"transpose": [(70, 70)], "softmax": [(2, 1000)], "conv1d": [(2050,), (15,)]}
    shapes["matmul"] = [(64, 72), (72, 64)]
    for family, sizes in shapes.items():
        for step in STEPS[family]:
            getattr(basics, family)(*map(torch.randn, sizes), step=step)
    basics.softmax(torch.randn(2, 1000))


def attention():
    q, k, v = random_inputs(1, 1, 200, 64)
    for kernel in KERNELS.values():
        by_hand(q, k, v, step=kernel)
    q, k, v = (x.requires_grad_() for x in random_inputs(1, 1, 200, 32))
    o, lse = warpup.flash_attention(q, k, v, return_lse=True)
    atomic(*(x.detach() for x in (q, k, v, o, lse, lse)))
    warpup.flash_attention(100 * q, 100 * k, v).sum().backward()  # its atomic is for huge scores


def norms():
    x, weight = torch.randn(2, 300), torch.randn(300)
    layers.layer_norm(x, x.clone(), weight, weight, 1e-5)
    layers.rms_norm(x, x.clone(), weight, 1e-5)
    names = ("layer_norm_forward", "layer_norm_backward")
    norm = define_layer_norm(*(kernel_file(f"lessons/layers/steps/{name}.cu") for name in names))
    norm(torch.randn(BLOCKS + 1, 300, requires_grad=True), weight, weight).sum().backward()


def solutions():
    for module in modules("exercises").values():
        for exercise in module.EXERCISES:
            if isinstance(exercise, Coding) and "__sync" in exercise.source.solution:
                mark(exercise, define(exercise, exercise.source.solution))


def on_hopper_as(step):
    def workload():
        q, k, v = random_inputs(1, 1, 390, 64)
        with warpup.simulate("sm_90", sms=2):
            on_hopper(q, k, v, causal=True, step=HOPPER[step])

    return workload


def launches_of(workload, monkeypatch):
    """By compiled kernel, each with copies of its tensors as they were."""
    found = defaultdict(list)

    def keep(launch, settings):
        before = launch._replace(arguments=[*map(copied, launch.arguments)])
        simulate_launch(launch, settings)
        found[launch.compiled].append(before)  # unless an exercise's check meant it to fail

    with monkeypatch.context() as patch:
        patch.setattr(target, "simulate_launch", keep)
        workload()
    return found


def copied(argument):
    return copy.deepcopy(argument.detach() if isinstance(argument, torch.Tensor) else argument)


def mutants(compiled):
    """A mutant lacks every instruction that one call in the source became."""
    lines, locations = compiled.ptx.splitlines(), Locations(compiled.ptx)
    sites, where, inside = defaultdict(list), (), False
    for number, line in enumerate(lines):
        if entry := re.search(r"\.entry\s+([\w$]+)", line):
            inside = entry[1] == compiled.entry
        if line.strip().startswith(".loc"):
            where = locations.read(line)
        for kind, (pattern, _) in CHANGES.items():
            own = compiled.ttgir is None or kind == "atomic"  # Triton's compiler adds the rest
            if inside and own and re.search(pattern, line):
                sites[kind, where].append(number)
    for (kind, where), numbers in sites.items():
        changed = [re.sub(*CHANGES[kind], s) if n in numbers else s for n, s in enumerate(lines)]
        mutant = replace(compiled, ptx="\n".join(changed))
        mutant.element = lambda symbol, byte: None  # which would compile it again
        mutant._resources = compiled._resources
        yield kind, where, mutant


def is_caught(mutant, launches):
    try:
        for launch in launches:
            arguments = [*map(copied, launch.arguments)]
            simulate_launch(
                launch._replace(compiled=mutant, arguments=arguments, heap=None), Settings(sms=2)
            )
    except KernelFault as fault:
        fault.__traceback__ = None  # a cycle, which would keep the whole program
        return True
    return False


WORKLOADS = {  # with their mutants, and how many of those survive
    "Part I": (part_one, 23, 0),
    "attention": (attention, 14, 0),
    "norms": (norms, 7, 0),
    "solutions": (solutions, 49, 5),
    "tma": (on_hopper_as("tma"), 18, 6),
    "wgmma": (on_hopper_as("wgmma"), 24, 6),
    "specialized": (on_hopper_as("specialized"), 24, 6),
    "overlapped": (on_hopper_as("overlapped"), 44, 12),
    "scheduled": (on_hopper_as("scheduled"), 51, 6),
    "optimistic": (on_hopper_as("optimistic"), 51, 6),
}


@pytest.mark.parametrize("name", [*reversed(WORKLOADS)])  # the slow ones first, to share them out
def test_each_is_missed_when_it_is_gone(name, monkeypatch):
    workload, *expected = WORKLOADS[name]
    verdicts = defaultdict(bool)
    for compiled, launches in launches_of(workload, monkeypatch).items():
        for number, (kind, where, mutant) in enumerate(mutants(compiled)):
            assert number or not is_caught(compiled, launches[:1])
            key = kind, compiled.source.locate(where).text, compiled.name, where
            with collector_paused():  # until the mutant's program has gone, or it would be walked
                verdicts[key] = verdicts[key] or is_caught(mutant, launches)
                vars(mutant).pop("_program", None)
    survivors = [key[:3] for key, caught in verdicts.items() if not caught]
    assert [len(verdicts), len(survivors)] == expected, survivors
    for kind, line, _ in survivors:
        assert any(kind == known and words in line for known, words in SURVIVORS), line


def test_the_appendix_has_these_counts(says):
    counts = [numbers for _, *numbers in WORKLOADS.values()]
    for rows in (counts[:3], counts[3:4], counts[4:]):
        made, survived = map(sum, zip(*rows, strict=True))
        says("chapters/appendix/simulator", f"| {made} | {made - survived} |")
