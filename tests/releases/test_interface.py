"""A program written against a release keeps working: its names, arguments and flags all stay."""

import json

import pytest

from tests.paths import FIXTURES
from tests.releases import interface

RECORDS = sorted((FIXTURES).glob("interface-*.json"))


@pytest.fixture(params=RECORDS, ids=lambda path: path.stem)
def released(request):
    return json.loads(request.param.read_text())


def positional(arguments):
    return [own for own in arguments if own[1].startswith("POSITIONAL")]


def test_every_name_is_there_and_takes_the_same_arguments(released):
    current = interface.python_names()
    for name, before in released["python"].items():
        now = current[name]
        assert positional(now)[: len(positional(before))] == positional(before), name
        assert [own for own in before if own not in now] == [], name
        added = [own for own in now if own not in before]
        assert [own for own in added if own[2] is None and "VAR_" not in own[1]] == [], name


def test_every_error_is_caught_by_the_same_clauses(released):
    current = interface.error_bases()
    for name, bases in released["errors"].items():
        assert set(bases) <= set(current[name]), name


def test_every_command_takes_the_same_flags_and_needs_no_new_one(released):
    current = interface.flags()
    for command, before in released["flags"].items():
        now = current[command]
        assert {flag: now.get(flag) for flag in before} == before, command
        assert [flag for flag in now.keys() - before.keys() if "required" in now[flag]] == []
