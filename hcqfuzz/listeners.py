"""How the terminal, notifications and JUnit hear what happens."""

from dataclasses import dataclass

from .devices.spec import Device
from .store.bugs import Bug
from .store.runs import Run


class Listener:
    """Hears what happens, from any thread."""

    def finished(self, run: Run, new_bug: bool) -> None:
        pass

    def investigated(self, before: Bug, after: Bug) -> None:
        pass

    def quarantined(self, device: Device, reason: str) -> None:
        pass

    def notice(self, text: str) -> None:
        pass

    def close(self) -> None:
        pass


@dataclass
class Listeners(Listener):
    each: list[Listener]

    def finished(self, run: Run, new_bug: bool) -> None:
        for listener in self.each:
            listener.finished(run, new_bug)

    def investigated(self, before: Bug, after: Bug) -> None:
        for listener in self.each:
            listener.investigated(before, after)

    def quarantined(self, device: Device, reason: str) -> None:
        for listener in self.each:
            listener.quarantined(device, reason)

    def notice(self, text: str) -> None:
        for listener in self.each:
            listener.notice(text)

    def close(self) -> None:
        for listener in self.each:
            listener.close()
