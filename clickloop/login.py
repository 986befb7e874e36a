"""How clients get into the cluster: TLS, SASL and OAuth, and what to say when they cannot."""

import logging
import re
import time
from typing import Any

from confluent_kafka import KafkaError

from clickloop.kafka_config import KafkaConfig
from clickloop.oauth import Tokens, tokens_from

_SECRET_KEY = re.compile(r"password|passphrase|secret|key\.pem|jaas|oauthbearer\.config")
_LIBRARY_NOISE = re.compile(r"^\S+://\S+: | \(after \d+ms in state .*")
_WARNING_INTERVAL = 60.0  # seconds

_log = logging.getLogger("clickloop")


class Login:
    """Every text that comes from librdkafka passes through `redact` before anyone sees it."""

    def __init__(self, config: KafkaConfig) -> None:
        self._config = config
        self._tokens: Tokens | None = None
        self._warned = -_WARNING_INTERVAL
        self.fatal = ""
        self.refusal: str | None = None  # a failure that trying again will not mend
        self.trouble: str | None = None  # the last failure of any other connection

    def settings(self) -> dict[str, Any]:
        """For every client. A failing token function fails here, not in a ten-second timeout."""
        client, oauth = self._config.client, self._config.oauth
        if oauth is None:
            return dict(client)
        self._tokens = tokens_from(oauth, str(client.get("sasl.oauthbearer.config", "")))
        self._tokens.current()
        defaults = {"security.protocol": "SASL_SSL", "sasl.mechanism": "OAUTHBEARER"}
        return defaults | client | {"oauth_cb": self._tokens.refresh}

    def redact(self, text: str) -> str:
        secrets = [str(v) for key, v in self._config.client.items() if _SECRET_KEY.search(key)]
        secrets += self._tokens.latest[:1] if self._tokens else ()
        for secret in sorted(filter(None, secrets), key=len, reverse=True):
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "[redacted]", text)
        return text

    def log(self, level: int, template: str, *values: object) -> None:
        """Stands in for a logger, as librdkafka's."""
        text = self.redact(template % values)
        if "Fatal error: " in text:
            self.fatal = text.partition("Fatal error: ")[2]
        _log.getChild("kafka").log(level, "%s", text)

    def note(self, error: KafkaError) -> None:
        """Takes the errors that librdkafka reports on the side, while it keeps on trying."""
        if refusal := self._as_refusal(error):
            self.refusal = refusal
        elif error.code() != KafkaError._ALL_BROKERS_DOWN:
            self.trouble = self._text(error)

    def warn(self, error: KafkaError) -> None:
        """For a running service, which would otherwise stall in silence when a password changes."""
        refusal = self._as_refusal(error)
        if refusal and time.monotonic() - self._warned > _WARNING_INTERVAL:
            self._warned = time.monotonic()
            _log.warning("cannot log in to Kafka: %s", refusal)

    def _as_refusal(self, error: KafkaError) -> str | None:
        text = self._text(error)
        if error.code() == KafkaError._AUTHENTICATION:
            secret = "kafka.oauth" if self._config.oauth else "sasl.username and sasl.password"
            return f"{text}; check {secret}, and sasl.mechanism in kafka.client"
        if "certificate verify failed" in text:
            return (
                "the broker's certificate is not trusted; set ssl.ca.location in kafka.client, "
                "and name the brokers as their certificates do"
            )
        if re.search(r"alert (bad certificate|certificate|unknown ca)", text):
            return (
                "the broker wants a client certificate that it trusts; check "
                "ssl.certificate.location and ssl.key.location in kafka.client"
            )
        return None

    def _text(self, error: KafkaError) -> str:
        return _LIBRARY_NOISE.sub("", self.redact(error.str()))
