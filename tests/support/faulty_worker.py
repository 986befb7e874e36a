"""The worker, with a fault at one step of a commit: `faust -A tests.support.faulty_worker worker`.

FAULT is "STEP:ACTION". The action is a signal's name or "raise", and is taken once, just after the
step, in the first commit that holds pages.
"""

import os
import signal

from clickloop.kafka import Kafka
from clickloop.store import Store
from stream import app
from stream.partition import Partition

__all__ = ["app"]

STEP, ACTION = os.environ["FAULT"].split(":")
state = {"armed": False, "done": False}


def reach(step):
    if step == STEP and state["armed"] and not state["done"]:
        state["done"] = True
        if ACTION == "raise":
            raise RuntimeError("a fault made by the test")
        os.kill(os.getpid(), signal.Signals[ACTION])


def after(owner, name, then):
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **options: then(original(*args, **options)))


class FaultyProducer:
    def __init__(self, producer):
        self._producer = producer

    def __getattr__(self, name):
        def call(*args, **options):
            result = getattr(self._producer, name)(*args, **options)
            if name == STEP == "produce" and state["armed"]:
                self._producer.flush()  # so that part of the transaction does reach Kafka
            reach(name)
            return result

        return call


def arm(emitted):
    state["armed"] |= STEP == "produce" and bool(emitted.examples)
    return emitted


def checkpointed(checkpoint):
    state["armed"] |= bool(checkpoint and checkpoint.counts["pages"])
    reach("checkpoint")
    return checkpoint


after(Kafka, "producer", FaultyProducer)
after(Partition, "emit", arm)
after(Partition, "checkpoint", checkpointed)
after(Partition, "add", lambda _: reach("add"))
after(Store, "write", lambda _: reach("write"))
