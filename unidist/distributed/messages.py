"""Passing the log of other processes on to this one."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import QueueHandler
from typing import Any

import ray
from ray.util.queue import Queue

from unidist.console import log


@contextmanager
def mailbox() -> Iterator[Queue]:
    """Yield a queue that lives on this node, and so outlasts the loss of any other."""
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    messages = Queue(actor_options={"num_cpus": 0, "label_selector": here, "scheduling_strategy": "DEFAULT"})
    try:
        yield messages
    finally:
        messages.shutdown(force=True)


def send_log_to(messages: Queue) -> None:
    log.setLevel(logging.INFO)
    log.handlers = [QueueHandler(messages)]


def receive(messages: Queue) -> list[Any]:
    """Log the records that have come, and return the other messages."""
    others = []
    for message in messages.get_nowait_batch(messages.size()):
        if isinstance(message, logging.LogRecord):
            log.handle(message)
        else:
            others.append(message)
    return others
