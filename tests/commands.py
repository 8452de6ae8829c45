"""Run the commands as a user runs them."""

import functools
import json
import os
import shlex
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import typer.main

from distrf.cli import main

# Typer builds every command's options at each call, which takes as long as a small fit.
_get_command = functools.cache(typer.main.get_command)


class Commands:
    """Runs commands in this process. `out` and `err` hold what the last one printed."""

    def __init__(self, monkeypatch, capsys):
        self._monkeypatch, self._capsys = monkeypatch, capsys
        monkeypatch.setattr(typer.main, "get_command", _get_command)

    def __call__(self, line):
        """Assert that a command succeeds, and return its output."""
        status, message = self._run(line)
        assert status == 0, f"distrf {line} exited with {status}: {message}"
        return self.out

    def fails(self, line, code=1):
        """Assert that a command exits with `code`, and return its message."""
        status, message = self._run(line)
        assert status == code, f"distrf {line} exited with {status}: {message}{self.out}"
        return message

    def refuses(self, line):
        """Assert that a command fails with an error and adds no file, and return the message."""
        before = sorted(Path().rglob("*"))
        message = self.fails(line)
        assert message.startswith("error: ")
        assert sorted(Path().rglob("*")) == before
        return message

    def json(self, line):
        return json.loads(self(f"{line} --json"))

    def _run(self, line):
        self._monkeypatch.setattr(sys, "argv", ["distrf", *shlex.split(line)])
        self._capsys.readouterr()
        shown = warnings.catch_warnings(action="always", category=UserWarning)
        with shown, pytest.raises(SystemExit) as ended:
            main()
        self.out, self.err = self._capsys.readouterr()
        if isinstance(code := ended.value.code, str):  # which Python prints, and exits with 1
            return 1, code
        return code or 0, self.err


def call(line):
    """Be a command, in a process that was forked for it."""
    sys.argv = ["distrf", *shlex.split(line)]
    main()


def start(line, environment=None, **options):
    """Start a command in a process of its own."""
    words = [sys.executable, "-m", "distrf", *shlex.split(line)]
    return subprocess.Popen(words, env=os.environ | (environment or {}), text=True, **options)
