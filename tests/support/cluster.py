"""Several real brokers, which tests can kill and start again."""

from clickloop.metrics import free_port
from infra.broker import start_node, wait_until_listening


class Cluster:
    def __init__(self, folder, size, **settings):
        self._folder = folder
        self._ports = [(free_port(), free_port()) for _ in range(size)]
        self.address = ",".join(f"127.0.0.1:{port}" for port, _ in self._ports)
        voters = ",".join(f"{n}@127.0.0.1:{port}" for n, (_, port) in enumerate(self._ports))
        self._settings = {
            "controller.quorum.voters": voters,
            "broker.session.timeout.ms": 3000,
            "broker.heartbeat.interval.ms": 500,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "default.replication.factor": size,
            "min.insync.replicas": size // 2 + 1,
            "offsets.topic.num.partitions": 3,
            "offsets.topic.replication.factor": size,
            "transaction.state.log.num.partitions": 3,
            "transaction.state.log.replication.factor": size,
            "transaction.state.log.min.isr": size // 2 + 1,
        } | settings
        self.nodes = {}

    def start(self, *numbers):
        for number in numbers:
            folder = self._folder / f"node-{number}"
            folder.mkdir(exist_ok=True)
            address, controller = (f"127.0.0.1:{port}" for port in self._ports[number])
            settings = self._settings | {"node.id": number}
            self.nodes[number] = start_node(
                folder, folder / "log", "Y2xpY2tsb29wLXRlc3RzIQ", address, controller, settings
            )
        for number in numbers:
            wait_until_listening(self.nodes[number], self._ports[number][0])

    def kill(self, number):
        self.nodes[number].process.kill()
        self.nodes[number].process.wait()

    def __enter__(self):
        self.start(*range(len(self._ports)))
        return self

    def __exit__(self, *_):
        for number in self.nodes:
            self.kill(number)
