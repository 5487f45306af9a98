"""A mock of CUDA's driver, so that the code that launches on a GPU is tested where there is none.

It reads the very bytes that a driver would, and runs what they say on the simulator. CPU tensors
stand for the GPU's.
"""

import ctypes
import struct
import sys
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from weakref import WeakKeyDictionary

import pytest
import torch
from cuda.bindings import driver
from torch.utils._triton import has_triton

from warpup.runtime import counters, driver_calls, gpu_module, tensor_maps
from warpup.runtime.launch import Launch
from warpup.runtime.simulation import simulate_launch
from warpup.runtime.target import Gpu, using
from warpup.simulator.settings import Settings
from warpup.simulator.tensor_maps import SWIZZLES, encode

OK = driver.CUresult.CUDA_SUCCESS
INVALID_VALUE, INVALID_CONTEXT = 1, 201
SMS = 2


@dataclass(frozen=True, eq=False, kw_only=True)
class MockGpu(Gpu):
    def takes(self, device):
        return device.type == "cpu"


def _read(code, address):
    return struct.unpack(code, ctypes.string_at(address, struct.calcsize(code)))


def _write(address, data):
    ctypes.memmove(address, data, len(data))


class _Thread(threading.local):
    context = stream = 0
    capture = None  # the id of the graph that its stream is recording


class MockDriver:
    runs = True

    def __init__(self):
        self.thread, self.launches = _Thread(), []
        self._functions, self._limits, self._memory = [None], {}, []
        self._simulating = threading.Lock()

    def gpu(self, arch="sm_90", index=0):
        return MockGpu(arch, index=index)

    def module(self, compiled, device):
        self._functions.append((compiled, device))
        return len(self._functions) - 1

    def cuCtxGetCurrent(self, out):
        _write(out, struct.pack("Q", self.thread.context))
        return 0

    def cuTensorMapEncodeTiled(self, out, kind, rank, address, shape, strides, box, *rest):
        if not self.thread.context:
            return INVALID_CONTEXT
        layout = _read(f"{rank}Q", shape), _read(f"{rank - 1}Q", strides), _read(f"{rank}I", box)
        element = tensor_maps.DRIVER_ELEMENTS[kind or 0]
        _write(out, encode(address, element, *layout, SWIZZLES[rest[2] or 0]))
        return INVALID_VALUE if out % 64 or address % 16 else 0

    def cuTensorMapReplaceAddress(self, out, address):
        _write(out, struct.pack("Q", address))
        return INVALID_VALUE if out % 64 or address % 16 else 0

    def cuStreamGetCaptureInfo_v2(self, stream, state, number, *rest):
        _write(state, struct.pack("i", self.thread.capture is not None))
        _write(number, struct.pack("Q", self.thread.capture or 0))
        return 0

    def cuLaunchKernelEx(self, config, function, table, extra):
        compiled, device = self._functions[function]
        *sizes, shared, stream, attributes, count = _read("7IQQI", config)
        if self.thread.context != 1 + device:
            return INVALID_CONTEXT
        if shared > self._limits.get(function, 48 * 1024):
            return INVALID_VALUE
        lengths = compiled.parameter_bytes
        places = _read(f"{len(lengths)}Q", table) if lengths else ()
        with self._simulating:  # which lets other threads in, as the real call does
            arguments = [*map(ctypes.string_at, places, lengths)]
            attribute = _read("i", attributes)[0] if count else None
            grid, block, names = tuple(sizes[:3]), tuple(sizes[3:]), ["raw"] * len(arguments)
            launch = Launch(compiled, grid, block, shared, arguments, names, dependent=False)
            self.launches.append(
                SimpleNamespace(**launch._asdict(), stream=stream, attribute=attribute)
            )
            if self.runs:
                simulate_launch(launch, Settings(sms=SMS))
        return 0

    def library(self):
        counts = {"cuCtxGetCurrent": 1, "cuTensorMapEncodeTiled": 12, "cuLaunchKernelEx": 4}
        counts |= {"cuTensorMapReplaceAddress": 2, "cuStreamGetCaptureInfo_v2": 6}
        return SimpleNamespace(
            **{
                name: ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * n)(getattr(self, name))
                for name, n in counts.items()
            }
        )

    def bindings(self):
        def set_context(context):
            self.thread.context = context
            return (OK,)

        def set_limit(function, attribute, limit):
            self._limits[function] = limit
            return (OK,)

        def load(cubin):
            return OK, next(each for each in gpu_module._modules if each.cubin is cubin)

        def find(compiled, name):
            return OK, self.module(compiled, self.thread.context - 1)

        def attribute(which, function):
            threads = self._functions[function][0].program.max_threads or 1024
            return OK, threads if "THREADS" in which.name else 48 * 1024

        return {
            "cuDeviceGet": lambda index: (OK, index),
            "cuDevicePrimaryCtxRetain": lambda index: (OK, 1 + index),
            "cuCtxSetCurrent": set_context,
            "cuModuleLoadData": load,
            "cuModuleGetFunction": find,
            "cuFuncGetAttribute": attribute,
            "cuFuncSetAttribute": set_limit,
            "cuGetErrorString": lambda status: (OK, b"refused"),
        }

    @contextmanager
    def device(self, index):
        before = self.thread.context
        yield
        self.thread.context = before or self.thread.context

    def zeros(self, size):
        self._memory.append(torch.zeros(size // 4, dtype=torch.int32))
        return self._memory[-1].data_ptr()

    def tensor_at(self, address, device):
        start = (address - self._memory[-1].data_ptr()) // 4
        return self._memory[-1][start : start + counters.COUNT]


@pytest.fixture
def mock_driver(monkeypatch):
    """Launches on CPU tensors go to a mock H100 of two SMs."""
    card = SimpleNamespace(multi_processor_count=SMS, shared_memory_per_block_optin=227 * 1024)
    if torch.cuda.is_available():  # PyTorch keeps what it first learns of the real card
        has_triton()
        card.major, card.minor = torch.cuda.get_device_capability()
    mock = MockDriver()
    library = mock.library()
    for name, function in mock.bindings().items():
        monkeypatch.setattr(driver, name, function)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: card)
    monkeypatch.setattr(torch.cuda, "init", lambda: None)
    monkeypatch.setattr(torch.cuda, "device", mock.device)
    monkeypatch.setattr(gpu_module, "_modules", WeakKeyDictionary())
    monkeypatch.setattr(driver_calls, "lasting_zeros", mock.zeros)
    monkeypatch.setattr(counters, "_tensor_at", mock.tensor_at)

    def forget():
        for each in driver_calls.calls, driver_calls.context_of, tensor_maps._encode:
            each.cache_clear()
        counters._store.cache_clear()

    forget()
    with monkeypatch.context() as briefly:
        briefly.setattr(ctypes, "PyDLL", lambda name: library)
        briefly.setattr(ctypes, "CDLL", lambda name: library)
        briefly.setattr(torch._C, "_cuda_getCurrentRawStream", lambda _: mock.thread.stream, False)
        driver_calls.calls()
    with using(mock.gpu()):
        yield mock
    forget()


@pytest.fixture(params=["mock", pytest.param("gpu", marks=pytest.mark.gpu)])
def card(request):
    """Like `device`, for the launcher itself: the mock, and a GPU if there is one."""
    if request.param == "gpu":
        return torch.device("cuda")
    request.getfixturevalue("mock_driver")
    return torch.device("cpu")


@pytest.fixture
def python_calls():
    """`python_calls(call)` names the package's Python functions that a warm call enters, and those
    that they call directly."""

    def python_calls(call):
        def is_ours(frame):
            return frame.f_globals.get("__name__", "").startswith("warpup.")

        def note(frame, event, argument):
            is_mock = frame.f_globals is globals()
            if event == "call" and not is_mock and (is_ours(frame) or is_ours(frame.f_back)):
                names.append(frame.f_code.co_name)

        names = []
        call()
        MockDriver.runs = False  # the simulator's calls are not the launch's
        sys.setprofile(note)
        try:
            call()
        finally:
            sys.setprofile(None)
            MockDriver.runs = True
        return names

    return python_calls
