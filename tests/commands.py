"""Run the commands as a user runs them."""

import json
import os
import shlex
import subprocess
import sys
import warnings

import pytest

from distrf.cli import main


class Commands:
    """Calling it returns a command's output, or its error message or exit code if it fails."""

    def __init__(self, monkeypatch, capsys):
        self._monkeypatch, self._capsys = monkeypatch, capsys

    def __call__(self, line):
        self._monkeypatch.setattr(sys, "argv", ["distrf", *shlex.split(line)])
        self._capsys.readouterr()
        shown = warnings.catch_warnings(action="always", category=UserWarning)
        with shown, pytest.raises(SystemExit) as ended:
            main()
        self.out, self.err = self._capsys.readouterr()
        return ended.value.code or self.out

    def json(self, line):
        said = self(f"{line} --json")
        assert said == self.out, (said, self.err)
        return json.loads(said)


def start(line, environment=None, **options):
    """Start a command in a process of its own."""
    words = [sys.executable, "-m", "distrf", *shlex.split(line)]
    return subprocess.Popen(words, env=os.environ | (environment or {}), text=True, **options)
