"""The `distrf` command, and reading and writing users' files."""

from distrf.cli.app import main

__all__ = ["main"]
