"""Brokers that die, and changelogs that have been compacted."""

import shutil
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from clickloop.kafka import Kafka
from clickloop.reader import read_to_end
from tests.support.cluster import Cluster
from tests.support.scenario import Scenario
from tests.support.site import Site, until


def test_the_broker_is_killed_and_restarted_and_then_compacts_the_changelog(tmp_path):
    with (
        Cluster(tmp_path, 1, **{"log.cleaner.backoff.ms": 200}) as cluster,
        Site(tmp_path, cluster.address) as site,
    ):
        scenario, worker, kafka = Scenario(site, parts=40, pages_each=50), site.worker(), site.kafka
        scenario.step()
        scenario.send()
        cluster.kill(0)
        cluster.start(0)
        scenario.step()

        eager = {"segment.ms": 100, "min.cleanable.dirty.ratio": 0, "delete.retention.ms": 0}
        entries = [
            ConfigEntry(key, str(value), incremental_operation=AlterConfigOpType.SET)
            for key, value in eager.items()
        ]
        topics = [kafka.topic("changelog"), kafka.topic("histories")]
        changes = [ConfigResource("topic", t, incremental_configs=entries) for t in topics]
        for future in kafka.admin.incremental_alter_configs(changes).values():
            future.result()

        def compacted():
            scenario.step()
            return all(min(m.offset() for m in read_to_end(kafka, t, {0: 0})) > 2 for t in topics)

        until(compacted)
        assert worker.running
        worker.stop()
        shutil.rmtree(site.config.home / "state")
        site.worker()
        scenario.check()


def test_a_cluster_of_three_loses_a_leader(tmp_path):
    with Cluster(tmp_path, 3) as cluster, Site(tmp_path, cluster.address) as site:
        until(lambda: len(site.kafka.admin.list_topics(timeout=30).brokers) == 3)
        scenario, worker, kafka = Scenario(site, parts=4), site.worker(), site.kafka
        scenario.step()
        changelog = kafka.admin.list_topics(timeout=30).topics[kafka.topic("changelog")]
        assert len(changelog.partitions[0].replicas) == 3
        scenario.send()
        # Each is told of a broker at random as its controller, so some are left with the dead one.
        clients = [Kafka(site.config) for _ in range(16)]
        ids = {client.topic_id(kafka.inputs[0]) for client in clients}
        cluster.kill(changelog.partitions[0].leader)
        with ThreadPoolExecutor(len(clients)) as pool:
            counts = pool.map(Kafka.ensure_topics, clients[:8])
            assert set(pool.map(lambda own: own.topic_id(kafka.inputs[0]), clients[8:])) == ids
            assert set(counts) == {2}
        scenario.send()
        scenario.check()
        assert worker.running
