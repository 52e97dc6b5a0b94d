"""Keeping a model file up to date while its person is being learned."""

from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from bci_mtml.online.decoder import OnlineDecoder


class ModelSaver:
    """Call `update` after every `push`. The model is fitted and written in the background, so no decision waits."""

    def __init__(self, decoder: OnlineDecoder, path: str | Path) -> None:
        self._decoder, self._path = decoder, path
        self._pool = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._n_trials = 1  # one trial makes no model

    def update(self) -> None:
        """Start a write if a trial was learned since the last one began. Raises what that one raised."""
        if self._writing and self._writing.done():
            self._wait()
        if self._writing is None and self._decoder.n_learned > self._n_trials:
            fit, self._n_trials = self._decoder.snapshot(), self._decoder.n_learned
            self._writing = self._pool.submit(lambda: fit().save(self._path))

    def close(self) -> None:
        """Write the final model, if two trials or more were learned."""
        self._pool.shutdown()
        self._decoder.settle_cues()
        failed = self._writing and self._writing.exception()
        if self._decoder.n_learned > (1 if failed else self._n_trials):
            self._decoder.personal_model().save(self._path)

    def _wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing and (error := writing.exception()):
            self._n_trials = 1
            raise error
