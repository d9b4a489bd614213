import json
from functools import partial
from types import SimpleNamespace

from cupy_backends.cuda.api import runtime
from cupy_backends.cuda.libs import cublas

from tests.support.standins import device, kernels
from tests.support.standins.device import Error, current, require
from tests.support.standins.host import HOST, IS_AMD, note

__all__ = ["cublas", "runtime"]

_DEFAULT_SHARED_BYTES = (64 if IS_AMD else 48) << 10
_functions = []


class Device:
    def __init__(self, ordinal):
        self._gpu = device.gpu_at(ordinal)

    @property
    def mem_info(self):
        return self._gpu.free_bytes, self._gpu.facts["memory_bytes"]


class Stream:
    """CuPy keeps a current stream for each thread and device."""

    def __init__(self, non_blocking=False, priority=None, ptr=None):
        self.ptr = device.Stream(current.gpu).handle if ptr is None else ptr
        self.device_id = current.ordinal if self.ptr else -1

    @staticmethod
    def from_external(foreign):
        return Stream(ptr=foreign.__cuda_stream__()[1])

    def use(self):
        if self.device_id not in (-1, current.ordinal):
            raise RuntimeError(f"This stream was not created on device {current.ordinal}")
        current.streams[current.ordinal] = self.ptr
        return self

    @runtime.checked
    def synchronize(self):
        device.synchronize(device.stream_at(self.ptr))


def get_current_stream():
    return Stream(ptr=current.streams[current.ordinal])


class Module:
    """A module and its functions belong to the device that was current when it was loaded."""

    @runtime.checked
    def load(self, binary):
        architecture, self.source = json.loads(binary)
        self.gpu = current.gpu
        fits = architecture == self.gpu.facts["architecture"]
        require(fits, Error.NoKernelImageForDevice, f"{self.gpu} cannot run {architecture}")

    @runtime.checked
    def get_function(self, name):
        require(f" void {name}(" in self.source, Error.SymbolNotFound, f"there is no {name}")
        return Function(self, name)


class Function:
    def __init__(self, module, name):
        self.module, self.run, self.ptr = module, getattr(kernels, name), len(_functions)
        self.max_shared_bytes = _DEFAULT_SHARED_BYTES
        _functions.append(self)

    @runtime.checked
    def __call__(self, grid, block, args, shared_mem=0, stream=None):
        own = device.stream_at(stream.ptr if stream else current.streams.get(current.ordinal, 0))
        is_one_gpu = self.module.gpu is current.gpu is own.gpu
        why = f"a kernel of {self.module.gpu} on a stream of {own.gpu}, with {current.gpu} current"
        require(is_one_gpu, Error.InvalidResourceHandle, why)
        fits = block[0] <= 1024 and grid[0] < 2**31 and shared_mem <= self.max_shared_bytes
        require(fits, Error.InvalidValue, "the launch asks for too much")
        launch = kernels.Launch(self.module.source, own, grid[0], block[0])
        own.queue(partial(self.run, launch, *(each.tobytes() for each in args)))


@runtime.checked
def _set_attribute(function, attribute, value):
    limit = runtime.getDeviceProperties(current.ordinal).get("sharedMemPerBlockOptin", -1)
    is_known = attribute == driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    require(is_known and value <= limit, Error.InvalidValue, "the attribute cannot be so")
    _functions[function].max_shared_bytes = value


def _compile(source, options=(), arch=None, filename="kern.cu", *, cache_in_memory=False):
    """CuPy compiles for the current device. The two compilers know different options."""
    foreign = "-ftz=true" if IS_AMD else "-fcuda-flush-denormals-to-zero"
    if foreign in options:
        raise RuntimeError(f"unknown option {foreign}")
    note("compilations", f"{HOST['name']} {hash(source)}")
    return json.dumps([current.gpu.facts["architecture"], source]).encode(), None


Stream.null = Stream(ptr=0)
compiler = SimpleNamespace(compile_using_nvrtc=_compile)
driver = SimpleNamespace(funcSetAttribute=_set_attribute)
driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
nvrtc = SimpleNamespace(getVersion=lambda: (13, 0))
