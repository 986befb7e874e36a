"""A producer whose fatal errors come out as what they are.

Having raised one, confluent-kafka goes on to call the Python callbacks that are due, and the first
of those turns it into a `SystemError`.
"""

from collections.abc import Callable
from typing import Any

from confluent_kafka import KafkaException, Producer

from clickloop.errors import ClickloopError


class ProducerFailed(KafkaException, ClickloopError):
    """It can send nothing more. As with any `KafkaException`, `args[0]` is the `KafkaError`."""

    def __str__(self) -> str:
        remedy = ": `clickloop check` lists the permissions needed"
        error = self.args[0]
        return f"cannot write to Kafka ({error.str()}){remedy * ('AUTHORIZATION' in error.name())}"


class CandidProducer(Producer):
    def poll(self, *arguments: Any, **options: Any) -> int:
        return _unmasked(super().poll, arguments, options)

    def flush(self, *arguments: Any, **options: Any) -> int:
        return _unmasked(super().flush, arguments, options)


def _unmasked(call: Callable[..., int], arguments: tuple[Any, ...], options: dict[str, Any]) -> int:
    try:
        return call(*arguments, **options)
    except (SystemError, KafkaException) as error:
        cause: BaseException | None = error
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        if isinstance(cause, KafkaException):
            raise ProducerFailed(*cause.args) from None
        raise
