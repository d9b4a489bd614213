"""A GEMM runs on the CPU, on a real GPU, and on a stand-in for hipBLAS."""

from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest

from linkgauge.orchestrator.planner.abilities import obstacle_to_computing
from linkgauge.workers.backends import Backends
from linkgauge.workers.kernels.content import Content
from linkgauge.workers.protocol.messages import WorkError
from linkgauge.workers.protocol.ops import Device, Gemm
from linkgauge.workers.workloads import gemm
from linkgauge.workers.workloads.gemm.hipblas import HipBlas
from tests.support.gpu import download, run_once

G0 = Device(0, "G", 0)
C0 = Device(0, "C", 0)


@pytest.mark.parametrize("dtype", ["fp32", "fp64"])
def test_a_gemm_has_random_inputs_and_is_checked(dtype):
    with ExitStack() as resources:
        work = gemm.prepare(Gemm(C0, 30, 20, 500, dtype, batch=2), Backends(0, ()), 1, resources)
        assert work.verify() is not None
        (call,) = work.lane.calls
        call()
        assert work.verify() is None
        assert call.args[0].std() == pytest.approx(3**-0.5, rel=0.05)  # uniform in [-1, 1)
        call.keywords["out"][...] *= 1.01
        assert "is wrong" in work.verify()


@pytest.mark.gpu
@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("dtype", ["fp64", "fp32", "tf32", "fp16", "bf16", "fp8"])
def test_a_gemm_on_a_gpu_is_checked_against_a_reference(monkeypatch, dtype, batch):
    backends, made = Backends(0, [0]), []
    real = backends.gpu(0).allocate
    monkeypatch.setattr(
        backends.gpu(0), "allocate", lambda size: made.append(real(size)) or made[-1]
    )
    with ExitStack() as resources:
        sides = (304, 208, 1008) if dtype == "fp8" else (300, 200, 1000)
        work = gemm.prepare(Gemm(G0, *sides, dtype, batch=batch), backends, 5, resources)
        assert work.verify() is not None  # still poison
        run_once(work)
        assert work.verify() is None
        assert len(np.unique(download(made[0]).view(np.uint16))) > 1000
        last_bytes = made[2].size_bytes // batch
        made[2].view(made[2].size_bytes - last_bytes, last_bytes).fill(Content((), fill_byte=0))
        assert "is wrong" in work.verify()


@pytest.mark.parametrize("dtype", ["tf32", "fp8"])
def test_a_type_that_hipblas_lacks_is_refused_and_not_run_as_another(dtype):
    cluster = SimpleNamespace(gpu=lambda _: SimpleNamespace(is_amd=True))
    obstacle = obstacle_to_computing(Gemm(G0, 16, 16, 16, dtype), cluster)
    assert obstacle == f"hipBLAS has no {dtype} GEMM: use fp32 or bf16"


def stored(matrix, dtype):
    """Lay a matrix out column by column. A bf16 is the upper half of an fp32."""
    flat = matrix.flatten("F")
    if dtype == "bf16":
        return (flat.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
    return flat.astype(f"float{dtype[2:]}")


@pytest.mark.hipcc
class TestHipBlas:
    @pytest.mark.parametrize("dtype", ["fp64", "fp32", "fp16", "bf16"])
    def test_the_product_is_numpys(self, standin, dtype):
        random = np.random.default_rng(0)
        a, b = random.integers(-4, 5, (3, 7)), random.integers(-4, 5, (7, 5))
        matrices = [stored(matrix, dtype) for matrix in (a, b, np.ones((3, 5)))]
        addresses = [matrix.ctypes.data for matrix in matrices]
        HipBlas(standin.library).product(Gemm(G0, 3, 5, 7, dtype), *addresses, 1 << 40)()
        assert matrices[2].tolist() == stored(a @ b, dtype).tolist()
        assert standin["blas_stream"] == 1 << 40

    def test_each_of_a_batch_has_its_own_product(self, standin):
        random = np.random.default_rng(0)
        a, b = random.integers(-4, 5, (2, 3, 7)), random.integers(-4, 5, (2, 7, 5))
        a_t, b_t, c_t = (
            each.swapaxes(1, 2).astype(np.float32, "C") for each in (a, b, 0 * (a @ b))
        )
        addresses = [matrices.ctypes.data for matrices in (a_t, b_t, c_t)]
        HipBlas(standin.library).product(Gemm(G0, 3, 5, 7, "fp32", batch=2), *addresses, 0)()
        assert c_t.swapaxes(1, 2).tolist() == (a @ b).tolist()

    def test_a_failure_has_the_librarys_name_for_it(self, standin):
        with pytest.raises(WorkError, match="hipblasGemmEx gave HIPBLAS_STATUS_INVALID_VALUE"):
            HipBlas(standin.library).product(Gemm(G0, 1, 1, 1, "fp32"), 0, 0, 0, 0)()
