"""Kernel tests take the fixture `device`, and so run on the simulator (two cards) and a GPU."""

import gc
import math
import signal
from pathlib import Path

import pytest
import torch

import warpup

pytest_plugins = ["mock_driver", "site_fixtures"]
TARGETS = ["sm_80", "sm_75", pytest.param("gpu", marks=pytest.mark.gpu)]


def pytest_addoption(parser):
    parser.addoption(
        "--require-gpu",
        action="store_true",
        help="fail if there is no GPU, and leave out the simulator's copies of the kernel tests",
    )


def pytest_configure(config):
    gc.set_threshold(20_000, 100)  # see _short_collections
    if hasattr(config, "workerinput"):
        _share_the_machine(config.workerinput["workercount"])
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts ignoring it
    if config.getoption("--require-gpu") and not torch.cuda.is_available():
        raise pytest.UsageError("--require-gpu: torch finds no usable GPU. See `warpup doctor`.")


def _share_the_machine(workers):
    torch.set_num_threads(1)  # or each worker's threads spin on the other's core
    if torch.cuda.is_available():  # or one engine's default pool would leave the others no memory
        from warpup.engine import sizing

        sizing.GPU_SHARE /= workers


def pytest_collection_modifyitems(config, items):
    if config.getoption("--require-gpu"):
        items[:] = [
            i
            for i in items
            if not {"device", "hopper"} & set(i.fixturenames) or i.get_closest_marker("gpu")
        ]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


def pytest_runtest_logfinish():
    torch.cuda.empty_cache()  # or a worker would keep its largest test's memory from the others


@pytest.fixture(autouse=True)
def _seeded_and_unforced(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.delenv("WARPUP_SIMULATE", raising=False)


@pytest.fixture(params=TARGETS)
def device(request):
    if request.param == "gpu":
        yield torch.device("cuda")
    else:
        with warpup.simulate(request.param):
            yield torch.device("cpu")


@pytest.fixture
def poisoned_outputs(monkeypatch):
    """Every output starts as NaN, between guard bands that must stay as they are."""
    storages = []

    def new_empty(like, size, dtype=None):
        shape, size = size, math.prod(size)
        storage = torch.full(
            (size + 256,), torch.nan, dtype=dtype or like.dtype, device=like.device
        )
        storages.append(storage)
        return storage[128 : 128 + size].view(shape)

    monkeypatch.setattr(torch.Tensor, "new_empty", new_empty)
    yield
    assert storages
    for storage in storages:
        assert storage[:128].isnan().all()
        assert storage[-128:].isnan().all()


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def place(request):
    """Like `device`, with one simulated card, for tests of what lies above the kernels."""
    return request.param


@pytest.fixture
def says():
    """`says(page, words)` ties a check on a recording to the sentence that it bears out."""

    def says(page, words):
        text = " ".join((Path(__file__).parents[1] / f"{page}.md").read_text().split())
        assert words in text, f"{page}.md does not say: {words}"

    return says


@pytest.fixture(params=["sm_90", pytest.param("gpu", marks=pytest.mark.gpu)])
def hopper(request):
    """Like `device`, for Hopper's instructions. With two SMs, a persistent loop goes round."""
    if request.param != "gpu":
        with warpup.simulate("sm_90", sms=2):
            yield torch.device("cpu")
    elif torch.cuda.get_device_capability() == (9, 0):
        yield torch.device("cuda")
    else:
        pytest.skip("needs a Hopper GPU")


@pytest.fixture(autouse=True, scope="module")
def _short_collections():
    """Compiled kernels pile up in caches, and each full garbage collection would walk them all."""
    gc.collect()
    gc.freeze()
