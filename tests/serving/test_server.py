"""`clickloop serve`, as a real process."""

import itertools
import json
import socket
import threading
import time
from collections import Counter

import msgpack
import psutil

from benchmarks.load import offer
from clickloop.reader import read_to_end
from tests.support.client import Server
from tests.support.cluster import Cluster
from tests.support.manual import blocks, run_block
from tests.support.site import until


def test_the_endpoints_their_token_and_their_refusals(site, stock, requests):
    stock(site)
    server, request = Server(site, token="s3cret").ready(), requests[0] | {"time": 10**12}
    page, scores = server.ok("/rank", request), server.ok("/score", request)
    assert (page["model"], scores["version"], page["logged"]) == ("dstn/3", 3, True)
    assert (
        page["ads"][0]["pctr"]
        == max(scores["candidates"], key=lambda ad: ad["ad_id"] == page["ads"][0]["ad_id"])["pctr"]
    )
    packed = server.call("/rank", msgpack.packb(request), {"Content-Type": "application/msgpack"})
    assert packed.headers["Content-Type"] == "application/msgpack"
    assert msgpack.unpackb(packed.body)["ads"] == page["ads"]
    assert server.ok("/rank", {"candidates": []})["ads"] == []
    assert server.ok("/users/a%2Fb%20%C3%A9/history") == {
        "user_id": "a/b é",
        "clicked": [],
        "unclicked": [],
    }

    description = server.ok("/openapi.json")
    assert {"/score", "/rank", "/users/{id}/history", "/ready", "/metrics"} < {
        *description["paths"]
    }
    schemas = description["components"]["schemas"]
    assert schemas["Bid"]["required"] == ["ad_id", "bid"]
    assert schemas["RankedPage"]["properties"].keys() == page.keys()

    for path in [*description["paths"], "/openapi.json", "/nowhere"]:
        for wrong in ("", "Bearer s3cre", "Basic s3cret", "Bearer \xff"):
            reply = server.call(path, None, {"Authorization": wrong})
            assert reply.status == (200 if path == "/ready" else 401), path
    for body, status, named in (
        (b"", 400, "empty"),
        (b'{"candidates": [{"ad_id": "a", "bid": "x"}]}', 400, "$.candidates[0].bid"),
        (b'{"user_id": "\xff", "candidates": []}', 400, "UTF-8"),
        (b'{"candidates": [], "context": {"a": ' + b"[" * 100_000, 400, "nested"),
        (b'{"candidates": [], "context": {"a": "%s"}}' % (b"x" * 999_950), 413, "context"),
        (b" " * 1_000_001, 413, "1,000,000 bytes"),
    ):
        reply = server.call("/rank", body)
        assert reply.status == status and named in reply.json["error"], reply.body
    assert (server.call("/rank").status, server.call("/nowhere").status) == (405, 404)

    # Far more at once than 100 ms of work: some are answered, and the rest refused quickly.
    heavy = request | {"candidates": [{"ad_id": n, "bid": 1} for n in range(2000)]}
    flood = offer(
        server.port, "/score", [json.dumps(heavy).encode()], 1e5, 1.5, 200, server.headers
    )
    assert flood.statuses.keys() == {200, 503}
    assert server.metric("requests_total", endpoint="score", status="503") == flood.statuses[503]
    assert server.ok("/rank", request)["ads"] == page["ads"]

    assert "in use" in site.run("serve", code=1).stderr
    server.child.stop()
    assert server.child.process.returncode == 0
    assert len(list(read_to_end(site.kafka, site.kafka.inputs[0]))) == 4
    log = server.child.log.read_text()
    assert "s3cret" not in log and "Traceback" not in log


def test_the_calls_in_the_docs(site, stock):
    stock(site)
    Server(site).ready()
    answers = run_block(site, blocks("serving", "sh")[1].replace("\ncurl", "\necho; curl"))
    page, click, scores, history = map(json.loads, answers.splitlines())
    assert page.keys() == json.loads(blocks("serving", "json")[0]).keys() and page["ads"]
    assert click["logged"] and scores["candidates"][0]["pctr"] > 0 and history["user_id"] == "u1"
    site.write("example.py", blocks("serving", "python")[0] + blocks("events", "python")[0])
    assert run_block(site, "python example.py").startswith("dstn/3 0.")


def test_beyond_loopback_it_needs_a_token_or_leave(folder):
    assert "serve.token" in folder.run("serve", "--host", "0.0.0.0", code=1).stderr
    with socket.create_server(("127.0.0.1", folder.config.serve.port)):
        for setting in (
            {"serve__token": "x"},
            {"serve__open": "true"},
        ):  # it gets as far as binding
            folder.env.pop("CLICKLOOP_SERVE__TOKEN", None)
            folder.set(**setting)
            assert "in use" in folder.run("serve", "--host", "0.0.0.0", code=1).stderr


def test_two_workers_swap_models_and_outlive_each_other_with_no_failed_request(
    site, stock, requests
):
    registry = stock(site)
    server = Server(site, "--workers", 2).ready()
    until(lambda: server.child.log.read_text().count("serving at") == 2)
    statuses, done = Counter(), threading.Event()

    def ask():
        for request in itertools.takewhile(lambda _: not done.is_set(), itertools.cycle(requests)):
            statuses[server.call("/rank", request).status] += 1

    def serves(name):
        until(lambda: {server.ok("/score", requests[0])["model"] for _ in range(20)} == {name}, 5)

    (thread := threading.Thread(target=ask)).start()
    try:
        site.run("models", "promote", "memonet/4")
        serves("memonet/4")
        site.run("models", "rollback")
        serves("dstn/3")
        (registry.folder.local / "versions/000002/dstn.safetensors").write_bytes(b"damaged")
        registry.order("dstn/2", pinned=True)
        until(lambda: server.metric("stale_model"), 5)
        serves("dstn/3")
    finally:
        done.set()
        thread.join()
    assert statuses.keys() == {200}
    assert server.metric("pages_total") == statuses[200]  # over both workers
    assert server.call("/rank", requests[0], {"Origin": "https://example.org"}).status == 403

    psutil.Process(server.child.process.pid).children()[0].kill()
    until(lambda: "starting another" in server.child.log.read_text())
    serves("dstn/3")
    until(lambda: server.child.log.read_text().count("serving at") == 3)
    workers = psutil.Process(server.child.process.pid).children()
    server.child.stop()
    assert server.child.process.returncode == 0 and not any(w.is_running() for w in workers)


def test_with_kafka_down_it_goes_on_from_local_state_and_logs_later_across_kill_9(
    folder, stock, requests
):
    stock(folder)
    folder.set(join__window="1s", join__grace="0", join__quiet="300ms")
    request = requests[0]
    history = f"/users/{request['user_id']}/history"
    with Cluster(folder.path, 1) as cluster:
        folder.set(kafka__brokers=cluster.address)
        worker, server = folder.worker(), Server(folder).ready()
        page = server.ok("/rank", request)
        click = {key: page[key] for key in ("request_id", "user_id")}
        server.ok("/click", click | {"ad_id": page["ads"][1]["ad_id"]})
        past = until(lambda: (found := server.ok(history))["clicked"] and found)
        assert [ad["ad_id"] for ad in past["clicked"]] == [page["ads"][1]["ad_id"]]
        request |= {"time": int(time.time() * 1000)}
        scores = server.ok("/score", request)
        worker.stop()
        kafka = folder.kafka
        ends = kafka.ends(places := kafka.places("clicks"))
        cluster.kill(0)

        server.child.stop()
        server = Server(folder).ready()
        assert (server.ok(history), server.ok("/score", request)) == (past, scores)
        assert all(server.ok("/rank", request)["logged"] for request in requests[:50])
        until(lambda: server.metric("waiting_events") == 50)
        server.child.process.kill()
        server.child.process.wait()
        server = Server(folder).ready()
        assert server.metric("waiting_events") == 50
        cluster.start(0)
        until(lambda: server.metric("waiting_events") == 0)
        assert len(list(read_to_end(folder.kafka, "impressions"))) == 51
        assert server.metric("unlogged_events_total") == 0
        until(lambda: not list((folder.config.home / "state/unsent").iterdir()))
        assert kafka.ends(places) == ends  # a client from before the restart has stale leaders
