"""Keeping a source open: it is sought in the background, and sought again whenever it is lost."""

import logging
import math
from collections.abc import Callable
from concurrent.futures import Future

from bci_mtml.core.background import in_background
from bci_mtml.core.errors import InputError
from bci_mtml.online.source import Chunk, Clock, SignalInfo, Source, SourceAbsent, SourceEnded

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0  # from the start of one try to that of the next


class Connection:
    """No call waits. Every time that the source opens, `accept` gets its description, and may raise `InputError`.

    A source that is refused is an error at first. Once it has been open, it is only a warning, and is tried again.

    Attributes
    ----------
    problem : why it is not open; None while it is, and until the first try has failed.
    opened_at : when it was last accepted; None if never.
    """

    def __init__(self, source: Source, clock: Clock, accept: Callable[[SignalInfo], None], is_quiet: bool = False):
        self.source = source
        self.is_open = False
        self.problem: InputError | None = None
        self.opened_at: float | None = None
        self._clock = clock
        self._accept = accept
        self._is_quiet = is_quiet  # about a source that has never been there
        self._attempt: Future[SignalInfo] | None = None
        self._created_at = clock.now()
        self._tried_at = -math.inf

    def connect(self) -> None:
        if self._attempt and self._attempt.done():
            attempt, self._attempt = self._attempt, None
            try:
                self._accept(attempt.result())
            except InputError as error:
                if self.opened_at is None and not isinstance(error, SourceAbsent):
                    raise
                self.drop(error)
                return
            if self.problem and not self._is_quiet:
                logger.info("%s is %s.", self.source.title, "there" if self.opened_at is None else "back")
            self.is_open = True
            self.problem = None
            self.opened_at = self._clock.now()
            self._is_quiet = False
        elif not (self.is_open or self._attempt) and self._clock.now() - self._tried_at >= _RETRY_SECONDS:
            self._tried_at = self._clock.now()
            self._attempt = in_background(self._reopen)

    def check_found(self, timeout: float) -> None:
        """Give up on a source that has never been there, between two tries."""
        is_overdue = self._clock.now() - self._created_at > timeout
        if self.problem and self.opened_at is None and not self._attempt and is_overdue:
            raise InputError(f"{self.problem} It was sought for {timeout:g} s; `timeout=` allows more.")

    def read(self) -> Chunk | None:
        try:
            return self.source.read() if self.is_open else None
        except SourceAbsent as error:
            self.drop(error)
            return None

    def drop(self, problem: InputError) -> None:
        if str(problem) != str(self.problem) and not self._is_quiet:
            logger.warning("%s%s", problem, "" if isinstance(problem, SourceEnded) else " Still looking.")
        self.is_open = False
        self.problem = problem

    def close(self) -> None:
        self.is_open = False
        if self._attempt:
            self._attempt.add_done_callback(lambda _: self.source.close())
        else:
            self.source.close()

    def _reopen(self) -> SignalInfo:
        self.source.close()
        return self.source.open()
