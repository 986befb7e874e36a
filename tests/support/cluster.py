"""Real brokers: several that tests can kill and start again, or one that requires a login."""

import re
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from clickloop.ports import free_port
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


class SecuredCluster(Cluster):
    """One broker with ACLs. `sasl` takes SASL over TLS, and `mutual` a client's certificate.

    `address` is its own plain port, on which the tests act as its administrator.
    """

    PASSWORD = "c0rrect-horse-b4ttery"
    USERS = ("plain", "other", "checker", "onlooker")  # and "scram", who has that mechanism

    def __init__(self, folder):
        super().__init__(folder, 1)
        self.sasl, self.mutual = (f"127.0.0.1:{free_port()}" for _ in range(2))
        self.certificate, self.key = _self_signed(folder)
        (store := folder / "store.pem").write_text(
            self.key.read_text() + self.certificate.read_text()
        )
        module = "org.apache.kafka.common.security.{}LoginModule required {};".format
        users = " ".join(f'user_{user}="{self.PASSWORD}"' for user in self.USERS)
        self._settings |= {
            "listeners": f"PLAINTEXT://{self.address},SASL_SSL://{self.sasl},SSL://{self.mutual},"
            f"CONTROLLER://127.0.0.1:{self._ports[0][1]}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,"
            "SASL_SSL:SASL_SSL,SSL:SSL",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": store,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.certificate,
            "listener.name.ssl.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512,OAUTHBEARER",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": module("plain.Plain", users),
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": module("scram.Scram", ""),
            "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": module(
                "oauthbearer.OAuthBearer", 'unsecuredLoginStringClaim_sub="broker"'
            ),
            "connections.max.reauth.ms": 3_600_000,  # so a session ends when its token expires
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS;User:CN=tests",
        }

    def __enter__(self):
        super().__enter__()
        self.admin = AdminClient({"bootstrap.servers": self.address})
        scram = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        user = UserScramCredentialUpsertion("scram", scram, self.PASSWORD.encode())
        self.admin.alter_user_scram_credentials([user])["scram"].result()
        return self

    def __exit__(self, *_):
        del self.admin
        super().__exit__()

    def allow(self, user, permissions):
        """Takes them as `clickloop check --json` lists them."""
        bindings = {
            AclBinding(
                ResourceType[each["resource"].upper().replace(" ", "_")],
                each["name"].removesuffix("*"),
                ResourcePatternType["PREFIXED" if each["name"].endswith("*") else "LITERAL"],
                f"User:{user}",
                "*",
                AclOperation[re.sub("(?<=.)(?=[A-Z])", "_", each["operation"]).upper()],
                AclPermissionType.ALLOW,
            )
            for each in permissions
        }
        for future in self.admin.create_acls(list(bindings)).values():
            future.result()


def _self_signed(folder):
    key = ec.generate_private_key(ec.SECP256R1())
    name, now = x509.Name.from_rfc4514_string("CN=tests"), datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder(
            name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1)
        )
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False
        )
        .sign(key, hashes.SHA256())
    )
    paths = folder / "certificate.pem", folder / "key.pem"
    paths[0].write_bytes(certificate.public_bytes(Encoding.PEM))
    paths[1].write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    return paths
