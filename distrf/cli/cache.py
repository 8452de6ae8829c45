"""`distrf cache`."""

from __future__ import annotations

import typer

from distrf.cli.cluster_flags import Device, DeviceOption

app = typer.Typer(help="Fill or empty the cache of compiled kernels.", no_args_is_help=True)


@app.command()
def warm(device: DeviceOption = Device.AUTO) -> None:
    """Compile the CPU's kernels and, where there is a GPU, its kernels too."""
    from distrf.engines import cache, devices, warming

    if cache.writable_folder("") is None:
        raise PermissionError(f"{cache.root()} cannot be written; set DISTRF_CACHE_DIR.")
    if problem := devices.unused_gpu(device):
        devices.warn_of_unused_gpu(problem, "This host")
    if devices.choose(device) == "cuda":
        print(f"{warming.warm_cuda()} CUDA variants are in {cache.root()}")
    print(f"{warming.warm_cpu()} CPU kernels are in {cache.root()}")


@app.command()
def clear() -> None:
    """Remove every compiled kernel, those of other versions of distrf too."""
    from distrf.engines import cache

    print(f"Removed {cache.clear()} files from {cache.root()}")
