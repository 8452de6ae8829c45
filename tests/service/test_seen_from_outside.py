"""What `jobs status`, `logs`, `watch` and `list` tell of a job."""

import getpass
import json
import re
import warnings

import dask
import pytest

import distrf
from distrf.cluster.job_text import as_error, describe_error, kind_of, without_secrets
from distrf.service import job_log
from distrf.service.wording import log_text
from distrf.workflows import train
from tests.service.rows import expected, submit

TRAIN = "train rows.parquet --target label --output model --n-estimators 3 --detach"


def test_status_tells_who_ran_what_and_how_it_did(run, jobs):
    job = run(f"{TRAIN} --name nightly --holdout 0.2 --max-depth 4 --priority 2").strip()
    ended, said = run.json(f"jobs watch {job}"), run("jobs status nightly")
    assert ended == run.json("jobs status nightly")
    assert (ended["owner"], ended["priority"]) == (getpass.getuser(), 2)
    assert ended["spec"]["problem"]["parameters"] == {"n_estimators": 3, "max_depth": 4}
    assert ended["fingerprint"] == distrf.load("model").forest_.fingerprint()
    assert ended["scores"]["holdout"]["accuracy"] > 0.3
    for line in (
        *(rf"{moment} +\d{{4}}-" for moment in ("submitted", "started", "ended")),
        *(f"owner +{getpass.getuser()}", "trees +3 of 3", f"fingerprint +{ended['fingerprint']}"),
        *("holdout +accuracy", "max_depth: 4", "holdout: 0.2"),
    ):
        assert re.search(line, said), said
    for command in ("status", "logs"):
        assert "knows no job" in run.fails(f"jobs {command} weekly", code=6)


def test_each_job_has_its_steps_and_its_own_warnings(run, jobs):
    """Python would show the second job's warning only once on that worker."""
    for _ in range(2):
        job = run(f"{TRAIN} --oob-score").strip()
        followed = run(f"jobs logs {job} --follow")
        assert followed == run(f"jobs logs {job}") == f"{distrf.get_job(job).logs()}\n"
        steps = [line["text"] for line in run.json(f"jobs logs {job}") if line["level"] == "step"]
        assert steps[:5] == ["read", "survey", "schema", "bin", "grow"]
        assert re.search("warning +.* no out-of-bag prediction", followed)
        run(f"jobs watch {job}")
        assert len(re.findall("warning: .* drawn by every tree", run.err)) == 1
    assert "warning" not in run(f"jobs logs {run(TRAIN).strip()} --follow")


def tell_a_secret():
    """Run on a worker."""

    def leak(*_):
        warnings.warn("Signed with opensesame\x1b[2J.", stacklevel=1)
        raise PermissionError("ftp://me:hunter2@127.0.0.1/x refuses opensesame.")

    train.save = leak


def test_secrets_are_blanked_and_text_cannot_drive_a_terminal(run, serve, processes):
    serve()
    processes.grow_to(1, environment={"AWS_SECRET_ACCESS_KEY": "opensesame"})
    processes.client.run(tell_a_secret)
    job = submit(name="\x1b[31m'; DROP TABLE jobs;\n--").id
    said = run.fails(f"jobs watch {job}", code=4)
    said += "".join(run(f"jobs {line}") for line in (f"logs {job}", f"status {job}", "list"))
    said += run(f"jobs logs {job} --json") + run("jobs list --json")
    assert "Signed with ***\\x1b[2J." in said
    assert "PermissionError: ftp://***@127.0.0.1/x refuses ***." in said
    assert not re.search("opensesame|hunter2|\x1b", said)
    assert len(run("jobs list").splitlines()) == 2


def test_the_keys_in_fsspecs_settings_are_blanked_too(monkeypatch):
    settings = {"s3": {"key": "AKIAEXAMPLE", "client_kwargs": {"region_name": "eu-north-1"}}}
    monkeypatch.setattr("fsspec.config.conf", settings)
    assert without_secrets("AKIAEXAMPLE in eu-north-1") == "*** in eu-north-1"


class ForeignError(Exception):
    pass


@pytest.mark.parametrize(
    ("error", "kind", "message"),
    [
        (distrf.DeviceError("No GPU."), distrf.DeviceError, "No GPU."),
        (json.JSONDecodeError("Bad", "", 0), ValueError, "JSONDecodeError: Bad"),
        (UnicodeDecodeError("utf-8", b"\xff", 0, 1, "no"), ValueError, "UnicodeDecodeError: 'utf"),
        (ForeignError("Odd."), distrf.DistrfError, "ForeignError: Odd."),
    ],
)
def test_an_error_comes_back_as_its_nearest_known_class(error, kind, message):
    back = as_error(kind_of(error), describe_error(error))
    assert (type(back), str(back)[: len(message)]) == (kind, message)


def test_watch_gives_up_with_a_status_of_its_own_and_list_filters(run, serve, processes):
    serve()
    with dask.config.set({"distrf.owner": "risk"}):
        theirs = submit(3).id
    dropped = submit()
    dropped.cancel()
    assert "It waits for a worker." in run.fails(f"jobs watch {theirs} --timeout 0.1", code=7)
    run.fails(f"jobs watch {theirs} --timeout 0 --json", code=7)
    assert json.loads(run.out)["state"] == "queued"
    for flags, ids in [
        ("--owner risk", [theirs]),
        ("--state cancelled", [dropped.id]),
        ("--state cancelled --state queued", [theirs, dropped.id]),
        ("--state cancelled --owner risk", []),
    ]:
        assert [job["id"] for job in run.json(f"jobs list {flags}")] == ids
        assert [line.split()[0] for line in run(f"jobs list {flags}").splitlines()[1:]] == ids
    assert "is one of queued, running" in run.fails("jobs list --state done")
    processes.start()
    assert expected(3) in run(f"jobs watch {theirs} --timeout 600")


def test_a_log_is_bounded_and_keeps_warnings_before_steps():
    log = job_log.JobLog()
    log.add("warning", "Early.")
    for number in range(1000):
        log.add("step", f"trial {number}")
    assert len(log.lines) == job_log.MOST_LINES
    first, gap, *_, last = log_text(log.lines)
    assert (first[-6:], gap, last[-9:]) == ("Early.", "(801 dropped)", "trial 999")
    for number in range(10):
        log.add("error", f"{number} start{' ' * 10**6}end")
    assert sum(len(line.text) for line in log.lines) <= job_log.MOST_CHARACTERS
    assert re.fullmatch(r"9 start\s+\.\.\.\s+end", log.lines[-1].text)
