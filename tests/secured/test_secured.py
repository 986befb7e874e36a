"""One broker that requires TLS and a login, has ACLs, and lets no ordinary user make topics."""

import json
import signal
import time
from dataclasses import replace

import pytest
from confluent_kafka.admin import NewTopic

from clickloop import ClickloopError, Producer
from clickloop.config_file import load_config
from clickloop.kafka import Kafka
from clickloop.permissions import EVERY, permissions
from clickloop.ports import free_port
from clickloop.reader import read_to_end
from clickloop.topics import topic_shapes
from infra.inspection import inspect
from infra.report import write_report
from tests.support.client import Server
from tests.support.cluster import SecuredCluster
from tests.support.site import Site, until
from tests.support.traffic import click, page

# The broker takes unsigned tokens.
TOKENS = """
import base64, json, time

def encoded(part):
    return base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=")

def fetch(user, life=600):
    expiry = time.time() + life
    return encoded({"alg": "none"}) + "." + encoded({"sub": user, "exp": expiry}) + ".", expiry

def brief(user):
    return fetch(user, 2)

def refused():
    return "not.valid", time.time() + 600

def in_milliseconds():
    return "not.valid", time.time() * 1000

def broken():
    raise OSError("POST /token?client_secret=c0rrect-horse-b4ttery")
"""
TOKEN_START = "eyJhbGciOiAibm9uZSJ9"
SECRETS = (SecuredCluster.PASSWORD, TOKEN_START, "not.valid")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with SecuredCluster(tmp_path_factory.mktemp("secured")) as cluster:
        cluster.tokens = cluster.key.with_name("tokens.py")
        cluster.tokens.write_text(TOKENS)
        yield cluster


@pytest.fixture
def site(tmp_path, cluster):
    with Site(tmp_path, cluster.sasl) as site:
        site.set(kafka__client__ssl_ca_location=cluster.certificate)
        site.set(kafka__client__security_protocol="SASL_SSL")
        yield site


def client(**settings):
    return {f"CLICKLOOP_KAFKA__CLIENT__{key.upper()}": str(v) for key, v in settings.items()}


def password(user, mechanism="PLAIN"):
    secret = SecuredCluster.PASSWORD
    return client(sasl_mechanism=mechanism, sasl_username=user, sasl_password=secret)


def token(cluster, user, function="fetch"):
    oauth = {"CLICKLOOP_KAFKA__OAUTH": f"{cluster.tokens}:{function}"}
    return oauth | client(sasl_oauthbearer_config=user)


def certificate(cluster):
    """Of a user who may do anything."""
    return {"CLICKLOOP_KAFKA__BROKERS": cluster.mutual} | client(
        security_protocol="SSL",
        ssl_certificate_location=cluster.certificate,
        ssl_key_location=cluster.key,
    )


def kafka_as(site, login):
    return Kafka(load_config(site.env | login))


def make_topics(cluster, topics):
    new = [NewTopic(t["name"], t["partitions"] or 3, config=t["settings"]) for t in topics]
    for future in cluster.admin.create_topics(new).values():
        future.result()


def test_every_service_runs_on_what_check_lists_for_it_and_leaks_no_secret(site, cluster):
    registry, prefix = site.for_market(), site.config.kafka.prefix
    site.set(kafka__create_topics="false", adapter__impressions=f"{prefix}-theirs")
    site.set(join__quiet="200ms", train__models="lr", train__publish_examples=400)
    site.set(replay__requests=100, replay__least_requests=20)
    site.env |= client(debug="conf,security,broker", log_level=7)
    logins = {
        "adapter": ("plain", password("plain")),
        "worker": ("scram", password("scram", "SCRAM-SHA-512")),
        **{
            name: (name, token(cluster, name))
            for name in ("trainer", "replay", "Producer", "server")
        },
        "status and other commands": ("other", password("other")),
    }

    def start(service, *arguments):
        return site.start("clickloop", *arguments, **logins[service][1])

    def output(child, code=0):
        assert child.process.wait(90) == code and "Traceback" not in child.log.read_text()
        return child.log.read_text()

    lines = output(start("adapter", "check", "--json"), code=1).splitlines()
    (needs,) = (json.loads(line) for line in lines if line.startswith("{"))
    assert not needs["ok"] and not any(each["granted"] for each in needs["permissions"])
    make_topics(cluster, needs["topics"])
    for service, (user, _) in logins.items():
        own = [p for p in needs["permissions"] if {service, EVERY} & set(p["services"])]
        cluster.allow(user, own)
    administrator = kafka_as(site, certificate(cluster))
    until(lambda: len(administrator.places(needs["topics"][-1]["name"])) == 1)

    worker = site.worker(**logins["worker"][1])
    trainer, replay = start("trainer", "train"), start("replay", "replay")
    with Producer(load_config(site.env | logins["Producer"][1])) as producer:
        producer.impression(page("own", "u", 0, "a"))
        producer.click(click("own", "u", 1, "a"))
    theirs = administrator.producer()
    for n in range(600):
        event = page(n, n % 9, 1000 * n, n % 5, 7)
        event["ads"][0]["clicked"] = n % 5 == 0
        theirs.produce(f"{prefix}-theirs", json.dumps(event).encode())
    assert theirs.flush(30) == 0
    assert "600 pages and 120 clicks" in output(start("adapter", "feed", "--topics", "--drain"))
    until(lambda: site.metric(worker, "join_pages_total") == 601)
    status = start("status and other commands", "status", "--json")
    server = Server(site, **logins["server"][1])
    until(registry.versions)
    for service in (trainer, replay):
        until(lambda service=service: "metrics at" in service.log.read_text())
        service.process.send_signal(signal.SIGUSR1)
        output(service)
    assert registry.judged() == registry.versions()
    assert next(read_to_end(administrator, administrator.topic("verdicts")))
    status.process.wait(60)
    assert f'"{administrator.inputs[0]}":0' in status.log.read_text()
    registry.order("lr/1", pinned=False)
    read = site.metric(worker, "join_records_total")
    assert server.ready().ok("/rank", {"candidates": [{"ad_id": 7, "bid": 1}]})["logged"]
    until(lambda: site.metric(worker, "join_records_total") == read + 1)
    until(lambda: server.metric("last_kafka_timestamp_seconds"))
    assert "histories stay" not in server.child.log.read_text()
    write_report(site.config, site.path / "report.html")
    worker.stop()

    written = [path.read_bytes() for path in site.path.rglob("*") if path.is_file()]
    assert any(b"sasl.password" in content for content in written)  # the settings were logged
    assert not [secret for secret in SECRETS for content in written if secret.encode() in content]


def test_check_names_what_is_wrong_with_topics_and_acls(site, cluster):
    site.env |= password("checker")
    config, kafka = site.config, site.kafka
    wrong = {
        kafka.inputs[1]: {"partitions": 3},
        kafka.topic("examples"): {"cleanup.policy": "compact"},
        kafka.topic("auctions"): {"retention.ms": "1000"},
        kafka.topic("rejects"): {"max.message.bytes": "100000"},
        kafka.topic("changelog"): {"cleanup.policy": "delete"},
        kafka.topic("histories"): {"delete.retention.ms": "1000"},
    }
    topics = []
    for name, shape in topic_shapes(config, {}).items():
        settings = shape.settings | wrong.get(name, {})
        count = settings.pop("partitions", shape.partitions)
        topics += [{"name": name, "partitions": count, "settings": settings}]
    make_topics(cluster, topics[:-1])
    withheld = {(kafka.topic("models"), "Write"), (kafka.join_group, "Read")}
    needed = permissions(config, kafka)
    granted = [p._asdict() for p in needed if (p.name, p.operation) not in withheld]
    describe = {"resource": "topic", "name": f"{config.kafka.prefix}*"}
    cluster.allow("checker", [*granted, describe | {"operation": "DescribeConfigs"}])
    until(lambda: len(kafka.partition_counts()) == len(topics) - 1)

    lines = site.run("check", code=1).stdout.splitlines()
    faults = [line.removeprefix("Fault: ") for line in lines if line.startswith("Fault: ")]
    expected = [
        f"topic {kafka.inputs[1]}: it has 3 partitions and the input has 2",
        *(
            f"topic {name}: {key} is {v}"
            for name in list(wrong)[1:]
            for key, v in wrong[name].items()
        ),
        f"topic {kafka.topic('verdicts')}: it is missing, and Kafka will not make it",
        f"topic {kafka.topic('models')}: Write is not allowed; grant it for trainer",
        f"group {kafka.join_group}: Read is not allowed; grant it for worker",
    ]
    assert len(faults) == len(expected)
    assert all(any(fault.startswith(start) for fault in faults) for start in expected)


def test_check_makes_nothing_and_passes_what_the_services_make(site, cluster):
    site.env |= certificate(cluster)
    config, kafka = site.config, site.kafka
    assert inspect(config, kafka).faults == [] and not kafka.places(*kafka.inputs)
    off = replace(config, kafka=replace(config.kafka, create_topics=False))
    with pytest.raises(ClickloopError, match=r"create_topics is off.*clickloop check"):
        Kafka(off).ensure_topics()
    kafka.ensure_topics()
    found = inspect(off, Kafka(off))
    assert (found.faults, found.notes) == ([], [])
    assert [found.granted[permission] for permission in found.permissions].count(False) == 0


def test_a_producer_that_may_not_write_says_so(site, cluster):
    kafka_as(site, certificate(cluster)).ensure_topics()
    prefix = {"resource": "topic", "name": f"{site.config.kafka.prefix}*"}
    cluster.allow("onlooker", [prefix | {"operation": "Describe"}])
    site.env |= password("onlooker")
    kafka = site.kafka
    until(lambda: kafka.places(*kafka.inputs))
    with pytest.raises(ClickloopError, match="uthoriz"), Producer(site.config) as producer:
        producer.impression(page("1", "u", 0, "a"))

    def swallowed():
        raise SystemError("returned NULL without setting an exception")

    with pytest.raises(ClickloopError, match=r"uthoriz.*clickloop check"):  # as happens by chance
        producer._producer._unmasked(swallowed, (), {})


def test_a_token_is_renewed_for_a_client_that_nobody_polls(site, cluster):
    cluster.allow("brief", [{"resource": "topic", "name": "renewal", "operation": "Read"}])
    make_topics(cluster, [{"name": "renewal", "partitions": 1, "settings": {}}])
    kafka = kafka_as(site, token(cluster, "brief", "brief"))
    admin = kafka.admin
    time.sleep(2)
    assert list(admin.list_topics(timeout=10).topics) == ["renewal"]


@pytest.mark.parametrize(
    ("login", "remedy"),
    [
        (lambda c: password("nobody"), "check sasl.username and sasl.password"),
        (lambda c: password("plain") | client(ssl_ca_location="probe"), "set ssl.ca.location"),
        (
            lambda c: {"CLICKLOOP_KAFKA__BROKERS": c.mutual} | client(security_protocol="SSL"),
            "ssl.certificate.location",
        ),
        (lambda c: token(c, "", "refused"), "check kafka.oauth"),
        (lambda c: token(c, "", "in_milliseconds"), "epoch seconds"),
        (lambda c: token(c, "", "broken"), r"raised OSError at .*tokens.py:\d+"),
        (lambda c: token(c, "", "absent"), "has no function absent"),
        (lambda c: password("plain") | client(security_protocol=c.PASSWORD), r"\[redacted\]"),
    ],
)
def test_a_failed_login_is_explained_at_once_in_a_line_with_no_secret(site, cluster, login, remedy):
    started = time.monotonic()
    with pytest.raises(ClickloopError, match=remedy) as raised:
        kafka_as(site, login(cluster)).ensure_topics()
    assert time.monotonic() - started < 10
    assert not [text for text in (*SECRETS, "\n") if text in str(raised.value)]


def test_making_clients_waits_for_no_broker(site):
    site.env |= password("plain") | {"CLICKLOOP_KAFKA__BROKERS": f"127.0.0.1:{free_port()}"}
    started, kafka = time.monotonic(), site.kafka
    kafka.producer().poll(0)
    kafka.consumer().close()
    assert time.monotonic() - started < 2
