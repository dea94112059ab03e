"""Shows the demo: live bars on a terminal, and plain lines anywhere else."""

from collections.abc import Sequence
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress import BarColumn, MofNCompleteColumn, Progress
from rich.text import Text

from examples.shop.demo.audit import Finding

_FAULTS_SHOWN = 3


class Screen:
    def __init__(self, console: Console, events: int, orders: int) -> None:
        self._console, self._events, self._orders = console, events, orders
        self._bars = Progress("{task.description}", BarColumn(), MofNCompleteColumn(), console=console)
        self._ledger = self._bars.add_task("Ledger", total=events)
        self._labels = self._bars.add_task("Labels", total=orders)
        self._live = Live(console=console, auto_refresh=False)
        self._fifths_shown = 0

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            self._live.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._live.stop()

    def show(self, recorded: int, labelled: int, detail: str) -> None:
        if self._console.is_interactive:
            self._bars.update(self._ledger, completed=recorded)
            self._bars.update(self._labels, completed=labelled)
            self._live.update(Group("", self._bars, Text(detail, "dim")), refresh=True)
        elif (fifths := recorded * 5 // self._events) > self._fifths_shown:
            self._fifths_shown = fifths
            self._console.print(
                f"  ledger {recorded}/{self._events}, labels {labelled}/{self._orders}; {detail}"
            )


def show_findings(console: Console, findings: Sequence[Finding]) -> None:
    for claim, faults in findings:
        console.print(Text.assemble(("FAIL  ", "bold red") if faults else ("ok    ", "bold green"), claim))
        for fault in faults[:_FAULTS_SHOWN]:
            console.print(f"        {fault}")
        if len(faults) > _FAULTS_SHOWN:
            console.print(f"        and {len(faults) - _FAULTS_SHOWN} more")
