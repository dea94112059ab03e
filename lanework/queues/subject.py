"""What each part of the Store starts from: its client, and the requests that its operations yield."""

from collections.abc import Sequence
from typing import Any

from lanework.queues.connection.client import Client
from lanework.queues.operations import Operation, Request, operation
from lanework.queues.scripting import scripts


def run_script(client: Client, name: str, *args: str | bytes | float, **options: Any) -> Request:
    return Request(scripts.run, scripts.arun, client, name, *args, **options)


class Subject:
    def __init__(self, client: Client) -> None:
        self._client = client

    def _script(self, name: str, *args: str | bytes | float, **options: Any) -> Request:
        return Request(scripts.run, scripts.arun, self._client, name, *args, **options)

    def _command(self, *command: Any, **options: bool) -> Request:
        return Request(self._client.call, self._client.acall, *command, **options)

    @operation
    def _pipeline(self, commands: Sequence[Sequence[Any]]) -> Operation[list[Any]]:
        """In one round trip. A key of the wrong type reads as None."""
        replies = (yield Request(self._client.pipeline, self._client.apipeline, commands)) if commands else ()
        return [None if isinstance(reply, Exception) else reply for reply in replies]
