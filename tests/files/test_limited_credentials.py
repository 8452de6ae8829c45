"""Writing to S3 with credentials that reach one prefix, and no bucket."""

import itertools

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import distrf
from distrf.files import writing
from tests import s3
from tests.problems import FEATURES, customers

ROWS = customers()[[*FEATURES, "label"]]
TABLE = pa.table({"n": [1, 2]})


@pytest.fixture(scope="module")
def _server():
    s3fs = pytest.importorskip("s3fs")
    with s3.serving() as environment:
        s3fs.S3FileSystem.clear_instance_cache()  # an earlier one is another server's client
        yield environment
        s3fs.S3FileSystem.clear_instance_cache()


class Policy:
    """Allows objects under team/, and listings of them. `refused` has all else that was asked."""

    def __init__(self, files, url):
        self.files, self.url, self.refused = files, url, []
        self.fails = lambda method: False

    def check(self, method, request):
        if self.fails(method):
            raise OSError("The store is busy")
        objects = request.get("Delete", {}).get("Objects") or [request]
        if not all(own.get("Key", own.get("Prefix", "")).startswith("team/") for own in objects):
            self.refused.append(method)
            raise PermissionError("Access Denied")

    def contents(self):
        self.files.invalidate_cache()
        paths = self.files.find(self.url) if self.files.isdir(self.url) else []
        return {path.partition("team/")[2]: self.files.cat_file(path) for path in paths}


@pytest.fixture
def team(_server, monkeypatch, tmp_path):
    s3fs = pytest.importorskip("s3fs")
    for name, value in _server.items():
        monkeypatch.setenv(name, value)
    bucket = f"s3://{tmp_path.name.replace('_', '-')}"
    fsspec.filesystem("s3").mkdir(bucket)
    policy = Policy(fsspec.filesystem("s3"), f"{bucket}/team")
    call, listing = s3fs.S3FileSystem._call_s3, s3fs.S3FileSystem._iterdir

    async def checked_call(self, method, *arguments, **request):
        policy.check(method, request)
        return await call(self, method, *arguments, **request)

    def checked_listing(self, bucket, *arguments, **options):
        policy.check("list_objects_v2", {"Prefix": options.get("prefix", "")})
        return listing(self, bucket, *arguments, **options)

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", checked_call)
    monkeypatch.setattr(s3fs.S3FileSystem, "_iterdir", checked_listing)
    return policy


def write_folder(table, url):
    with writing.replacing_folder(url, 1) as (part,):
        writing.write_part(table, part)


def test_checkpoints_models_and_folders_need_only_their_prefix(run, team):
    ROWS.to_parquet("rows.parquet")
    train = "train rows.parquet --target label --n-estimators 2"
    run(f"{train} --output {team.url}/model --checkpoint {team.url}/kept")
    assert "warning" not in run.err
    for _ in range(2):
        run(f"predict {team.url}/model rows.parquet --output {team.url}/out[1]/")
    assert [*team.contents()] == ["model", "out[1]/_SUCCESS", "out[1]/predictions-00000.parquet"]
    assert team.refused == []


def test_the_prefix_itself_can_be_the_folder(team):
    writing.require_writable(f"{team.url}/", as_folder=True)
    write_folder(TABLE, f"{team.url}/")
    assert [*team.contents()] == ["_SUCCESS", "predictions-00000.parquet"]
    assert not [method for method in team.refused if "bucket" in method]


def test_a_checkpoint_makes_no_bucket(team):
    model = distrf.RandomForestClassifier(2, checkpoint="s3://no-such-bucket/team/kept")
    with pytest.raises(ValueError, match="s3://no-such-bucket/team/kept cannot be written"):
        model.fit(ROWS[FEATURES], ROWS.label)
    assert team.refused == []


def test_a_part_that_arrives_after_its_command_has_stopped_is_removed(team):
    parts = []

    def stopped():
        with writing.replacing_folder(f"{team.url}/out", 1) as locations:
            parts.extend(locations)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        stopped()
    with pytest.raises(OSError, match="is not wanted"):
        writing.write_part(TABLE, parts[0])
    assert team.contents() == {}


def test_a_swap_that_fails_at_a_copy_or_a_deletion_is_undone(team):
    write_folder(TABLE, f"{team.url}/out")
    old, new = team.contents(), pa.table({"n": [3]})
    for step in (2, 3, 6, 7):  # the copy and the deletion of the old part, and of the new marker
        count = itertools.count(-step)
        team.fails = lambda method, count=count: (
            method in ("copy_object", "delete_object") and next(count) == 0
        )
        with pytest.raises(OSError, match="The store is busy"):
            write_folder(new, f"{team.url}/out")
        assert team.contents() == old
    write_folder(new, f"{team.url}/out")
    assert pq.read_table(pa.BufferReader(team.contents()["out/predictions-00000.parquet"])) == new
