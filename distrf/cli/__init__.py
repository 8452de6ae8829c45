"""The `distrf` command: flags in, text out.

A command imports its workflow only when it runs, so that `--help` is quick.
"""

from distrf.cli.app import main

__all__ = ["main"]
