"""What a supervisor tells the processes under it. It goes by the environment, because the URL is a secret."""

import io
import json
import os
import sys
from dataclasses import asdict, dataclass
from typing import Self

from lanework.app import App
from lanework.workers import logs
from lanework.workers.board import Board
from lanework.workers.loading import load_app
from lanework.workers.settings import WorkerSettings

_VARIABLE = "_LANEWORK_ORDERS"


@dataclass(frozen=True)
class Orders:
    settings: WorkerSettings
    url: str
    worker: str
    holder: str
    parent: int
    board_descriptor: int
    board_cells: int
    started_at: float
    """Just before the process was started."""

    def environment(self) -> dict[str, str]:
        return {_VARIABLE: json.dumps(asdict(self))}

    @classmethod
    def receive(cls) -> Self:
        fields = json.loads(os.environ.pop(_VARIABLE))
        return cls(**fields | {"settings": WorkerSettings(**fields["settings"])})

    def lock_owner(self, pid: int) -> str:
        """It begins with the holder, since a child's isolated processes die with it."""
        return f"{self.holder}-{pid}-"

    def open_board(self) -> Board:
        return Board(self.board_descriptor, self.board_cells)

    def load_app(self) -> App:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True)  # What a job prints must show, even through a pipe.
        app = load_app(self.settings.app)
        app.use_url(self.url)
        logs.configure(self.settings.log_level, self.settings.log_format)
        return app
