"""Keeping the remarks of MNE and MOABB from users, who are told by us what matters."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import mne
import numpy as np


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """Python's warning filters are shared by all threads, so only the main one may change them.

    A stream reads its cohort on another thread. The log level is enough there, since MNE's readers then do not warn.
    """
    is_main = threading.current_thread() is threading.main_thread()
    filters = warnings.catch_warnings(action="ignore") if is_main else nullcontext()
    with filters, mne.use_log_level("error"), np.errstate(all="ignore"):
        yield
