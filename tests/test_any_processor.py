"""The compiled engine gives the committed bits on whatever machine runs this."""

import json
import os
import platform

import pytest
from helpers import ROOT, python
from portable_trials import fingerprints

COMMITTED = json.loads((ROOT / "tests" / "fingerprints.json").read_text())

# SSE2 alone, so that each fused multiply-add is a call to the C library, which may not use one.
OLDEST = {
    "NUMBA_CPU_NAME": "x86-64",
    "NUMBA_CPU_FEATURES": "",
    "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX,-AVX2,-AVX512F,-FMA,-FMA4",
    "ATEN_CPU_CAPABILITY": "default",
    "MKL_CBWR": "COMPATIBLE",
    "OPENBLAS_CORETYPE": "Nehalem",
    "NPY_DISABLE_CPU_FEATURES": "X86_V3 X86_V4 AVX2 FMA3 AVX512F AVX512_SKX AVX512_ICL AVX512_SPR",
}


# First, so that another xdist worker has compiled this processor's kernels meanwhile.
@pytest.mark.skipif(platform.machine() != "x86_64", reason="it runs x86 code")
def test_on_the_oldest_x86_with_every_library_on_its_plainest_kernels(tmp_path):
    anew = {"TRAINLAB_DATA": str(tmp_path)}  # so that it generates MNIST-1D itself
    done = python("tests/portable_trials.py", env=os.environ | OLDEST | anew)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == COMMITTED


def test_on_this_processor():
    assert fingerprints() == COMMITTED
    assert [name for name, found in COMMITTED.items() if not found.startswith("ok")] == [
        "diverging"
    ]
