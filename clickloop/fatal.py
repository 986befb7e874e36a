"""A producer whose fatal errors come out as what they are.

Having raised one, confluent-kafka goes on to call the Python callbacks that are due, and the first
of those turns it into a `SystemError`, from which it is sometimes lost altogether.
"""

from collections.abc import Callable
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from clickloop.errors import ClickloopError


class ProducerFailed(KafkaException, ClickloopError):
    """It can send nothing more. As with any `KafkaException`, `args[0]` is the `KafkaError`."""

    def __str__(self) -> str:
        remedy = ": `clickloop check` lists the permissions needed"
        error = self.args[0]
        return f"cannot write to Kafka ({error.str()}){remedy * ('authoriz' in str(error).lower())}"


class CandidProducer(Producer):
    last_words: Callable[[], str] = str  # what librdkafka has logged as fatal, if anything

    def poll(self, *arguments: Any, **options: Any) -> int:
        return self._unmasked(super().poll, arguments, options)

    def flush(self, *arguments: Any, **options: Any) -> int:
        return self._unmasked(super().flush, arguments, options)

    def _unmasked(self, call: Callable[..., int], arguments: Any, options: Any) -> int:
        try:
            return call(*arguments, **options)
        except (SystemError, KafkaException) as error:
            cause: BaseException | None = error
            while isinstance(cause, SystemError):
                cause = cause.__cause__
            if isinstance(cause, KafkaException):
                raise ProducerFailed(*cause.args) from None
            if cause is None:
                why = self.last_words() or "a fatal error"
                raise ProducerFailed(KafkaError(KafkaError._FATAL, why, fatal=True)) from None
            raise
