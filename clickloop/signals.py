"""How a service is asked to end."""

import signal


class Signals:
    """SIGINT and SIGTERM set `stop`: save and exit. SIGUSR1 sets `drain`: first catch up."""

    def __init__(self, drain: bool = False) -> None:
        self.stop = False
        self.drain = drain
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
            signal.signal(number, self._receive)

    def _receive(self, number: int, _: object) -> None:
        if number == signal.SIGUSR1:
            self.drain = True
        else:
            self.stop = True
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C does not wait
