"""Loading Lab Streaming Layer, which is an optional extra."""

import logging
import os
from functools import cache
from pathlib import Path
from types import ModuleType

from bci_mtml.core.errors import import_extra

_CONFIG_FILES = ("lsl_api.cfg", "~/lsl_api/lsl_api.cfg", "/etc/lsl_api/lsl_api.cfg")  # where liblsl looks
_ONLY_FATAL_ERRORS = "[log]\nlevel = -3\n"


@cache
def load_lsl() -> ModuleType:
    """mne-lsl's low-level module."""
    lsl = import_extra("mne_lsl.lsl", "online")
    # Its logger writes to standard output, where the JSON lines go.
    logging.getLogger("mne_lsl").handlers = [logging.StreamHandler()]
    quieten(lsl)
    return lsl


def quieten(lsl: ModuleType) -> None:
    """Stop liblsl's own log, unless the user has a configuration: ours would replace all of theirs."""
    if "LSLAPICFG" in os.environ or any(Path(os.path.expanduser(name)).exists() for name in _CONFIG_FILES):
        return
    try:
        lsl.set_config_content(_ONLY_FATAL_ERRORS)
    except (AttributeError, NotImplementedError):
        logging.getLogger(__name__).debug("This liblsl is too old to have its log turned off.")


def markers_name(source: str) -> str:
    """The name under which a stream's markers are played, and looked for by default."""
    return f"{source}-markers"
