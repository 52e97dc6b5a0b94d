"""Running a user's estimator: repeatably, on workers that lack its files, and so that resuming notices a change.

Its fingerprint follows the objects in memory rather than their files. So it serves a notebook's classes too, and two
pipelines of one file change apart.
"""

import copy
import hashlib
import logging
import pickle
import random
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, cached_property
from importlib import metadata
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import joblib
import numpy as np
from sklearn.base import clone

from bci_mtml.decoder.classifier import CohortEstimator
from bci_mtml.decoder.multitask import MultitaskDecoder
from bci_mtml.decoder.start import as_cohort
from bci_mtml.evaluation.baselines.adapters import parameters
from bci_mtml.evaluation.registry import METHODS, ReferenceDecoder
from bci_mtml.utils.errors import InputError

_PACKAGE = Path(__file__).parents[1]
# Their steps would take a covariance for a short epoch, without a word.
_OF_EPOCHS = ("mne.decoding", "pyriemann.estimation", "moabb.pipelines.features")
_OF_COVARIANCES = ("Covariances", "Shrinkage", "Vectorizer")
_NOT_CODE = {"_abc_impl", "__slotnames__", "__firstlineno__", "__doc__", "__module__", "__dict__", "__weakref__"}
# Our classes are known by their names, wherever they live. These texts are in stored digests, and never change.
_RELEASED_IN = {
    "AnchorMetric": "metric.anchor",
    "Cohort": "cohorts.cohort",
    "FrobeniusMetric": "metric.frobenius",
    "KernelLearner": "kernel.learner",
    "MultitaskDecoder": "estimators.multitask",
    "MultitaskLMNN": "metric.lmnn",
    "MultitaskMetric": "metric.multitask",
    "MultitaskMetricClassifier": "metric.classifier",
    "Preparation": "data.preparation",
    "ReferenceDecoder": "reference",
    "TraceSSIKDR": "kernel.ssikdr",
    "Trials": "data.trials",
    "_SubjectScorer": "scoring",
}
# What stored digests lack, with the values that mean "unset".
_LATER_FIELDS: dict[str, dict[str, object]] = {
    "ReferenceDecoder": {"cohort": None, "ch_names": None, "classes": None, "sfreq": None},
    "Trials": {"positions": {}, "pauses": None, "in_recording_order": True},
}


@cache
def is_users_file(file: str | None) -> bool:
    """Whether code is neither Python's, nor an installed library's, nor ours."""
    if file is None or file.startswith("<frozen") or file.endswith(".pyx"):  # Cython keeps no full path.
        return False
    path = Path(file)
    homes = (_PACKAGE, Path(sysconfig.get_path("stdlib")))
    if {"site-packages", "dist-packages"} & set(path.parts) or any(map(path.is_relative_to, homes)):
        return False
    path = path.absolute()
    folders = filter(path.is_relative_to, (Path(entry).absolute() for entry in sys.path))
    return not any(path.relative_to(folder).as_posix() in _installed_in(folder) for folder in folders)


@cache
def _installed_in(folder: Path) -> set[str]:
    """The files that an installer put there. A project in development lists its own too, but has no RECORD."""
    installed = [one for one in metadata.distributions(path=[str(folder)]) if one.read_text("RECORD")]
    return {str(file) for one in installed for file in one.files or ()}


def explain(problem: BaseException) -> str:
    """An error in one message, with the line of the user's code that it came from."""
    if isinstance(problem, InputError):
        return str(problem)
    frames = [frame for frame in traceback.extract_tb(problem.__traceback__) if is_users_file(frame.filename)]
    place = ""
    if frames:  # Code that was sent to a worker has lost its file's name.
        file, line, function, _ = frames[-1]
        place = f" ({function if file.startswith('<') else Path(file).name}, line {line})"
    return f"{type(problem).__name__}: {problem}{place}"


class Fingerprint:
    """`digest`, and on the way the `objects` that were met and the names of the user's `modules`."""

    def __init__(self, estimator: object) -> None:
        self.objects: list[Any] = []
        self.modules: set[str] = set()
        self._positions: dict[int, int] = {}
        self.digest = hashlib.sha256(repr(self._describe(estimator)).encode()).hexdigest()[:16]

    def _describe(self, value: Any) -> object:
        if value is None or isinstance(value, str | bytes | int | float | complex | np.generic):
            return repr(value)
        if isinstance(value, tuple):
            return [self._describe(item) for item in value]
        if id(value) in self._positions:
            return self._positions[id(value)]
        self._positions[id(value)] = len(self.objects)
        self.objects.append(value)  # which also keeps its id from being used again
        return self._describe(self._parts(value))

    def _parts(self, value: Any) -> tuple[Any, ...]:
        if isinstance(value, list):
            return tuple(value)
        if isinstance(value, dict):
            return tuple(value.items())
        if isinstance(value, set | frozenset):
            return tuple(sorted(value, key=str))
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return (joblib.hash(value),)
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names, value.co_varnames
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, ModuleType):
            members = {name: member for name, member in vars(value).items() if not name.startswith("__")}
            return (members,) if self._note(value.__name__) else (value.__name__,)
        if isinstance(value, type):
            if not self._note(value.__module__):
                home = f"bci_mtml.{_RELEASED_IN.get(value.__name__, '')}" if _is_ours(value) else value.__module__
                return home, value.__name__
            return value.__bases__, {name: member for name, member in vars(value).items() if name not in _NOT_CODE}
        if isinstance(value, staticmethod | classmethod):
            return (value.__func__,)
        if isinstance(value, property):
            return value.fget, value.fset
        if isinstance(value, cached_property):
            return (value.func,)
        if not isinstance(value, logging.Logger):
            with suppress(Exception):  # What cannot be pickled, such as a lock, is known by its type alone.
                state = _as_released(value).__reduce_ex__(4)
                if isinstance(state, str):
                    return state, getattr(value, "__wrapped__", None)
                return tuple(tuple(part) if isinstance(part, Iterator) else part for part in state)
        return (type(value),)

    def _function(self, function: FunctionType) -> tuple[Any, ...]:
        code = function.__code__
        enclosed = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # not yet assigned
                enclosed.append(cell.cell_contents)
        if not is_users_file(code.co_filename):
            # A library's wrapper, such as scikit-learn's around `transform`, may hold a function of the user's.
            return function.__qualname__, *(held for held in enclosed if isinstance(held, FunctionType))
        self._note(function.__module__)
        used = {name: function.__globals__[name] for name in _names(code) if name in function.__globals__}
        return code, function.__defaults__, function.__kwdefaults__, enclosed, used

    def _note(self, module: str) -> bool:
        """Whether it is the user's. A file's module is not kept in `sys.modules`, and a notebook's has no file."""
        file = getattr(sys.modules.get(module), "__file__", None)
        if module == "__main__" or module not in sys.modules or is_users_file(file):
            self.modules.add(module)
        return module in self.modules


def _is_ours(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "bci_mtml"


def _as_released(value: Any) -> Any:
    """Without the fields that came later and are unset."""
    if _is_ours(type(value)) and (later := _LATER_FIELDS.get(type(value).__name__)):
        value = copy.copy(value)
        for name, unset in later.items():
            if isinstance(held := getattr(value, name), type(unset)) and held == unset:
                del vars(value)[name]
    return value


def _names(code: CodeType) -> Iterator[str]:
    yield from (name for name in code.co_names if not name.startswith("__"))
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


class UserEstimator:
    """An unfitted estimator. It is pickled on its own, so that one which cannot travel fails alone.

    If it is one of ours and starts from a `cohort` of recordings, that is taken out, for the evaluation to fit it on.
    """

    takes_rank, learns = False, True  # as a `Method` has them

    def __init__(self, estimator: Any) -> None:
        self._estimator = clone(estimator, safe=False)
        self._pickled: bytes | str | None = None
        self.cohort = None
        if isinstance(estimator, CohortEstimator) and as_cohort(estimator.cohort):
            self.cohort = estimator.cohort
            self._estimator.set_params(cohort=None, ch_names=None, classes=None)
        found = Fingerprint(self._estimator)
        self.code, self._modules = found.digest, found.modules
        self.gives_scores = hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function")
        kinds = [kind for kind in map(type, parameters(estimator).values()) if kind.__name__ not in _OF_COVARIANCES]
        self.needs_epochs = any(kind.__module__.startswith(_OF_EPOCHS) for kind in kinds)
        ours = ["mtml" for step in found.objects if isinstance(step, MultitaskDecoder)]
        ours += [step.method for step in found.objects if isinstance(step, ReferenceDecoder)]
        self.revision = max((METHODS[name].revision for name in ours if name in METHODS), default=1)

    def build(self, seed: int) -> Any:
        """A copy in which every `random_state` that was left open is `seed`."""
        if isinstance(self._pickled, str):
            raise InputError(f"It cannot be sent to a worker ({self._pickled}). Leave out `jobs=` and `scheduler=`.")
        estimator = clone(self._estimator, safe=False) if self._pickled is None else pickle.loads(self._pickled)
        unset = [name for name, value in parameters(estimator).items() if value is None]
        unseeded = [name for name in unset if name.endswith("random_state")]
        return estimator.set_params(**dict.fromkeys(unseeded, seed)) if unseeded else estimator

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_estimator": None, "_pickled": self._pickled or self._packed()}

    def _packed(self) -> bytes | str:
        """The estimator with the user's own modules by value, or else what went wrong."""
        with ExitStack() as undo:
            for name in (self._modules & set(sys.modules)) - cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(sys.modules[name])
                undo.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
            try:
                return cloudpickle.dumps(self._estimator)
            except Exception as problem:
                return explain(problem)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """The global generators start from `seed`, and are the caller's again afterwards."""
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        random.seed(int(seed))
        np.random.seed(seed % 2**32)  # noqa: NPY002
        if torch := sys.modules.get("torch"):
            undo.callback(torch.set_rng_state, torch.get_rng_state())
            torch.manual_seed(seed)
        yield
