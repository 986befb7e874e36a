"""The registry on S3, against a local server."""

import signal
import uuid

import boto3
import pytest
from moto.server import ThreadedMotoServer

from clickloop import ClickloopError
from tests.support.site import until
from trainer.folder import Folder
from trainer.lock import sole


@pytest.fixture(scope="module")
def s3():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    settings = {
        "AWS_ENDPOINT_URL": "http://{}:{}".format(*server.get_host_and_port()),
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(name, value)
        boto3.client("s3").create_bucket(Bucket="models")
        yield settings
    server.stop()


@pytest.fixture
def url(s3):
    return f"s3://models/{uuid.uuid4().hex}"


def test_a_killed_trainer_is_succeeded_and_ends_as_on_a_local_folder(s3, url, folder, market_logs):
    local = folder.for_market()
    folder.run("train", *market_logs)
    folder.env |= s3
    folder.set(registry=url, train__keep=1, train__keep_days=0)
    remote = folder.for_market()
    trainer = folder.start("clickloop", "train", *market_logs)
    until(remote.versions)
    trainer.process.send_signal(signal.SIGKILL)
    trainer.process.wait()
    assert "to see if the registry is in use" in folder.run("train", *market_logs).stderr
    assert remote.manifests()[-1].checksums == local.manifests()[-1].checksums
    assert remote.kept() == remote.versions()[-1:]
    assert folder.json("models", "pin", 4) == {"champion": "dstn/4", "pinned": True}


def test_a_second_holder_is_refused_and_a_released_lease_is_free_at_once(url):
    with sole(Folder(url), "trainer", 0.2), pytest.raises(ClickloopError, match="another trainer"):
        sole(Folder(url), "trainer", 0.2).__enter__()
    with sole(Folder(url), "trainer", beat=600):
        assert Folder(url).numbers("leases/trainer") == [2]


def test_a_manifest_is_never_replaced(url):
    folder = Folder(url)
    assert [folder.create("manifests/1.json", data) for data in (b"a", b"b")] == [True, False]
    assert folder.read("manifests/1.json") == b"a"


def test_a_missing_bucket_is_named(s3):
    with pytest.raises(ClickloopError, match=r"cannot write s3://absent/x/a.*bucket"):
        Folder("s3://absent/x").write("a", b"")
