"""Holds the sources of the GPU kernels. Importing it needs no GPU library."""

import re
from collections.abc import Sequence
from importlib.resources import files

MAX_ENDS = 16
GEMM_ELEMENTS = {name: name.title() for name in ("fp64", "fp32", "fp16", "bf16", "fp8")}
GEMM_ELEMENTS["tf32"] = "Fp32"


def source(name: str, options: Sequence[str] = ()) -> str:
    """Return a kernel file with its includes and its `-DNAME=VALUE` options in place.

    The compiler then needs no search path, and no compiler's way of splitting options matters.
    """
    text = files(__name__).joinpath(name).read_text(encoding="utf-8")
    text = re.sub(r'^#include "(.+)"$', lambda match: source(match[1]), text, flags=re.MULTILINE)
    defines = (option.removeprefix("-D").replace("=", " ", 1) for option in options)
    return "".join(f"#define {define}\n" for define in defines) + text
