"""The CUDA engine with a stand-in for CuPy: an old GPU, a second one, and the kernel cache."""

import gc
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import distrf.engines
from distrf import DeviceError, Handle, RandomForestClassifier
from distrf.engines import devices
from distrf.engines.stop import Stop
from tests.problems import table

LEAST_ARCHITECTURES = {12: 50, 13: 75}  # that each version of NVRTC lists


def stand_in(capability="90", cuda_version=13):
    """As in CUDA, each thread starts on GPU 0, and a call opens a context on the current GPU."""
    thread, opened = threading.local(), set()

    def get_device():
        return getattr(thread, "gpu", 0)

    def set_device(gpu):
        thread.gpu = gpu
        opened.add(gpu)

    def call(*_):
        set_device(get_device())

    class Device:
        compute_capability = capability

        def __init__(self, gpu=None):
            self.gpu = get_device() if gpu is None else gpu

        @property
        def mem_info(self):
            with self:
                return 8 << 30, 16 << 30

        def __enter__(self):
            self.previous = get_device()
            set_device(self.gpu)

        def __exit__(self, *_):
            set_device(self.previous)

    class Stream:
        __enter__ = __exit__ = __del__ = synchronize = call

        def __init__(self, non_blocking):
            call()

    class PinnedMemory(bytearray):
        __del__ = call

    class Pointer:
        copy_from_host_async = call

        def __add__(self, offset):
            return self

    cuda = SimpleNamespace(
        Device=Device,
        Stream=Stream,
        PinnedMemory=PinnedMemory,
        PinnedMemoryPointer=lambda memory, offset: memory,
        MemoryPool=lambda allocator: SimpleNamespace(
            free_all_blocks=call, total_bytes=int, free_bytes=int
        ),
        runtime=SimpleNamespace(
            getDevice=get_device, setDevice=set_device, memGetInfo=call, CUDARuntimeError=OSError
        ),
        driver=SimpleNamespace(
            ctxGetCurrent=lambda: int(hasattr(thread, "gpu")), CUDADriverError=OSError
        ),
        nvrtc=SimpleNamespace(
            getVersion=lambda: (cuda_version, 0),
            getSupportedArchs=lambda: (LEAST_ARCHITECTURES[cuda_version], 80, 90),
        ),
    )
    return SimpleNamespace(cuda=cuda, ndarray=Pointer, opened=opened, call=call)


@pytest.fixture
def install(monkeypatch):
    """Puts a stand-in in CuPy's place, and afterwards forgets the modules that imported it."""

    def cuda_modules():
        return [name for name in sys.modules if name.startswith("distrf.engines.cuda")]

    def install(**gpu):
        monkeypatch.setitem(sys.modules, "cupy", stand_in(**gpu))
        return sys.modules["cupy"]

    for name in cuda_modules():
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setattr(distrf.engines, "cuda", None, raising=False)
    monkeypatch.setattr(devices, "count_gpus", lambda: 2)
    yield install
    for name in cuda_modules():
        del sys.modules[name]


def in_a_new_thread(work):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


def test_a_v100_with_cuda_13_is_refused_with_the_extra_that_works(install):
    install(capability="70", cuda_version=13)
    with pytest.raises(DeviceError, match=r"CUDA 13 cannot .* 7\.0\. .* cuda12 extra"):
        RandomForestClassifier(2, device="cuda").fit(*table())
    with pytest.warns(UserWarning, match="trains on the CPU because CUDA 13 .* cuda12 extra"):
        model = RandomForestClassifier(2).fit(*table())
    assert model.fit_report_.workers[0].device == "cpu"


@pytest.mark.parametrize(("capability", "cuda_version"), [("70", 12), ("75", 13), ("130", 13)])
def test_a_gpu_that_is_not_too_old_for_its_cuda_is_used(install, capability, cuda_version):
    install(capability=capability, cuda_version=cuda_version)
    assert devices.choose("auto") == "cuda"


def test_no_thread_of_a_handle_on_gpu_1_touches_gpu_0(install):
    cupy = install()
    cupy.cuda.runtime.setDevice(1)
    handles, rows = [Handle("cuda", 1)], np.zeros(1 << 20)
    target = SimpleNamespace(nbytes=rows.nbytes, itemsize=8, dtype=rows.dtype, data=cupy.ndarray())

    def upload(lane, item, stop):
        handles[0].stagings[lane].upload([rows], target)

    list(handles[0].deal(upload, range(2), Stop()))
    handles[0].each(cupy.call, range(4))
    in_a_new_thread(lambda: handles.clear() or gc.collect())
    assert cupy.opened == {1}


def test_an_arena_on_gpu_1_is_closed_by_any_thread_without_touching_gpu_0(install):
    cupy = install()
    from distrf.engines.cuda.arena import DeviceArena

    cupy.cuda.runtime.setDevice(1)
    arena = DeviceArena()
    in_a_new_thread(arena.close)
    assert cupy.opened == {1}

    cupy.cuda.runtime.setDevice(0)
    arena.close()
    assert cupy.cuda.runtime.getDevice() == 0


def test_a_forests_copy_on_gpu_1_is_freed_by_any_thread_without_touching_gpu_0(install):
    cupy = install()
    from distrf.engines.cuda import predicting

    class Copy:
        __del__ = cupy.call

    cupy.cuda.using_allocator = lambda allocator: threading.Lock()  # any context manager
    cupy.cuda.runtime.setDevice(1)
    too_wide_to_shorten = table(200, 200)  # which would need a kernel
    forests = [RandomForestClassifier(2, device="cpu").fit(*too_wide_to_shorten).forest_]
    predicting.cached_trees(forests[0], lambda arrays: Copy())
    in_a_new_thread(lambda: forests.clear() or gc.collect())
    assert not predicting._trees
    assert cupy.opened == {1}


def test_a_cuda_binary_is_mended_and_needs_no_cache(install, monkeypatch, tmp_path):
    install()
    from distrf.engines.cuda import compiling, sources

    compilations = iter([b"first", b"second", b"third"])
    monkeypatch.setattr(compiling, "_compile", lambda source: next(compilations))
    monkeypatch.setenv("DISTRF_CACHE_DIR", str(tmp_path))
    assert [compiling.binary(sources.TABLE) for _ in range(2)] == [b"first"] * 2
    (path,) = (own for own in tmp_path.rglob("table-*") if own.suffix != ".lock")
    path.write_bytes(b"")
    assert [compiling.binary(sources.TABLE) for _ in range(2)] == [b"second"] * 2
    path.unlink()
    path.mkdir()  # which can be neither read nor replaced
    assert compiling.binary(sources.TABLE) == b"third"
