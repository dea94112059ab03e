"""What each part of the Store starts from."""

from lanework.queues.connection.client import Client


class Subject:
    def __init__(self, client: Client) -> None:
        self._client = client
