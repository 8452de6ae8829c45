"""Time distrf beside its peers: `python -m benchmarks [SUITE ...]`.

It prints each figure, writes them all as JSON with a chart, and exits with 1 if a target is missed.
"""

import argparse
import importlib.metadata
import json
import pkgutil
import platform
import sys
from dataclasses import asdict
from pathlib import Path

from dask.system import CPU_COUNT

from benchmarks import charts
from benchmarks.measuring import Figure, Options
from benchmarks.workloads import WORKLOADS
from distrf.engines import devices

# By name, since those for a GPU import CuPy.
CPU_SUITES = {
    "cpu-fit": "cpu:fit",
    "cpu-predict": "cpu:predict",
    "cpu-first-fit": "first_fit:on_the_cpu",
    "growth": "growth:growth",
    "parquet": "parquet:parquet",
    "scaling": "clusters:scaling",
    "cpu-streaming": "larger:on_the_cpu",
    "spreading": "larger:on_workers",
    "cpu-explain": "explaining:on_the_cpu",
    "importance": "explaining:importance",
    "parquet-stump": "overheads:parquet_stump",
    "partitions": "overheads:partitions",
    "host-memory": "overheads:host_memory",
    "one-row": "overheads:one_row",
    "jobs": "jobs:run",
    "reading": "reading:run",
    "wide-model": "wide_model:run",
    "large-model": "models:run",
    "cpu-options": "options:on_the_cpu",
    "cpu-sparse": "sparse:on_the_cpu",
    "sparse-memory": "sparse:a_million_rows",
}
GPU_SUITES = {
    "first-fit": "first_fit:first_fit",
    "gpu-fit": "gpu:fit",
    "gpu-predict": "gpu:predict",
    "gpu-options": "options:on_a_gpu",
    "gpu-sparse": "sparse:on_a_gpu",
    "streams": "gpu:streams",
    "timeline": "timeline:timeline",
    "dask-cuda": "clusters:dask_cuda",
    "from-files": "from_files:from_files",
    "gpu-streaming": "larger:on_a_gpu",
    "gpu-explain": "explaining:on_a_gpu",
    "billion": "larger:a_billion_rows",
}
SUITES = CPU_SUITES | GPU_SUITES
PACKAGES = (
    "distrf",
    "numba",
    "numpy",
    "cupy-cuda13x",
    "dask",
    "scikit-learn",
    "scikit-learn-intelex",
)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--scale", type=float, default=1.0, help="of every table's rows")
    parser.add_argument("--seed", type=int, default=5, help="of the tables")
    parser.add_argument("--rounds", type=int, default=3, help="of which the median is taken")
    parser.add_argument("--peer-seeds", type=int, default=1, help="of cuML's forests")
    parser.add_argument("--output", type=Path, default=Path("build/benchmarks"), metavar="FOLDER")
    given = parser.parse_args()
    if unknown := set(given.suites) - SUITES.keys():
        parser.error(f"there is no suite {unknown.pop()!r}")
    no_gpu = devices.gpu_problem()
    if no_gpu and (wanted := set(given.suites) & GPU_SUITES.keys()):
        parser.error(f"{wanted.pop()} needs a GPU: {no_gpu}")
    options = Options(
        tuple(given.workloads), given.scale, given.seed, given.rounds, given.peer_seeds
    )
    given.output.mkdir(parents=True, exist_ok=True)

    figures, about = [], {"command": sys.argv[1:], "options": asdict(options), "host": _host()}
    for suite in given.suites or (CPU_SUITES if no_gpu else SUITES):
        for figure in pkgutil.resolve_name(f"benchmarks.{SUITES[suite]}")(options):
            print(_line(figure), flush=True)
            figures.append(figure)
            results = about | {"figures": [asdict(own) for own in figures]}
            (given.output / "results.json").write_text(json.dumps(results, indent=1))
    charts.draw(figures, given.output / "chart.svg")
    return int(any(figure.misses for figure in figures))


def _host() -> dict[str, object]:
    installed = {
        own.name.replace("_", "-"): own.version for own in importlib.metadata.distributions()
    }
    versions = {name: installed.get(name) for name in PACKAGES}
    return {"platform": platform.platform(), "cores": CPU_COUNT, "versions": versions}


def _line(figure: Figure) -> str:
    target = (
        f"at least {figure.at_least}" if figure.at_most is None else f"at most {figure.at_most}"
    )
    details = ", ".join(f"{name} {value:.4g}" for name, value in figure.details.items())
    notes = [f"MISSES {target}"] * figure.misses + [details] * bool(details)
    return f"{figure.name}: {figure.case}: {figure.value:.3g}  {'; '.join(notes)}".rstrip()


if __name__ == "__main__":
    sys.exit(main())
