"""Compile every CUDA kernel variant with NVRTC, which needs no GPU.

It also checks that each struct has the size that Python reads from its declaration.
"""

import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from cuda.bindings import nvrtc

from distrf.engines.cuda import sources
from distrf.engines.rules import Criterion

CURRENT = "sm_90"
OLDEST = "sm_75"  # has no warp reductions in hardware, and so takes other code
SPARSE_CRITERIA = Criterion.GINI, Criterion.SQUARED_ERROR
PASSED_STRUCTS = {
    "table": "Balancing Matrix Placing Rates Rows",
    "predict": "Bag Listing Shortening Walk",
    "pieces": "Counting Gathering Routing",
    "explain": "Edge Explaining",
    "swap": "Swapping",
    "grow": "Batch Chunk Item LargeNode MixedLeaf Output Step Subtrees TreeState",
}


def compile_variant(variant, architecture):
    sizes = "".join(
        f"static_assert(sizeof({name}) == {sources.struct_type(name).itemsize});\n"
        for name in PASSED_STRUCTS[variant.file].split()
    )
    started = time.perf_counter()
    _, program = nvrtc.nvrtcCreateProgram(
        (variant.source() + sizes).encode(), b"main.cu", 0, [], []
    )
    options = [*sources.OPTIONS, f"-I{sources.FOLDER}", f"-arch={architecture}", *sys.argv[1:]]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    text = log.decode().strip("\0 \n")
    print(f"{variant.name} {architecture}: {time.perf_counter() - started:.1f} s\n{text}".strip())
    return status == nvrtc.nvrtcResult.NVRTC_SUCCESS and not re.search(r"\bwarning\b", text)


if __name__ == "__main__":
    # The other criteria differ only in code that dense tables share.
    chosen = [own for own in sources.VARIANTS if not own.sparse or own.criterion in SPARSE_CRITERIA]
    jobs = [(variant, CURRENT) for variant in chosen]
    jobs += [(variant, OLDEST) for variant in sources.VARIANTS[:7]]
    with ThreadPoolExecutor(2) as pool:
        sys.exit(not all(list(pool.map(lambda job: compile_variant(*job), jobs))))
