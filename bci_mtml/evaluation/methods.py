"""`methods=`: names of ours, `file.py:name`, `module:name`, MOABB's YAML files and estimators, each under one name.

One of our methods or a user's estimator, as a classifier under the contract.
"""

import difflib
import importlib
import logging
import os
import re
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import sklearn
import yaml
from pyriemann.estimation import Covariances
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, ParameterGrid, StratifiedKFold
from sklearn.pipeline import Pipeline

from bci_mtml.datasets.trials import Trials
from bci_mtml.decoder.classifier import TARGET_ARGUMENTS, CohortEstimator, TrialClassifier
from bci_mtml.decoder.multitask import MultitaskDecoder
from bci_mtml.decoder.start import as_cohort
from bci_mtml.decoder.summary import is_public
from bci_mtml.evaluation.baselines.adapters import (
    Aligned,
    PerSubject,
    Pooled,
    asks_for,
    for_unseen_subject,
    parameters,
    takes_signal,
    wants_cohort,
)
from bci_mtml.evaluation.baselines.transfer import Procrustes
from bci_mtml.evaluation.registry import BASELINES, METHODS, ReferenceDecoder, decoder_name
from bci_mtml.evaluation.user_code import UserEstimator, explain, seeded
from bci_mtml.report.results import Variant
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.files import note_inputs
from bci_mtml.utils.types import Array
from bci_mtml.utils.validation import check_parameters

logger = logging.getLogger(__name__)

MethodSource = str | UserEstimator  # the name of one of our methods, or a user's
_FORMS = "as file.py:name, module:name or a MOABB .yml file"
_STEP_KEYS = {"name", "from", "parameters"}


def named_methods(methods: Any, seed: int) -> dict[str, MethodSource]:
    """From one method, a list of them, or a dict by name. Names that would clash are given as typed, or numbered."""
    if isinstance(methods, Mapping):
        named = {str(name): _resolve(method, seed)[1] for name, method in methods.items()}
    else:
        listed = _as_list(methods)
        found = [(_typed(method), *_resolve(method, seed)) for method in listed]
        named = {}
        ours = {name for typed, name, _ in found if typed and typed.lower() == name}
        for typed, name, source in found:
            if typed and typed.lower() == name:
                named[name] = source
            elif typed:
                named[typed if name in named or name in ours else name] = source
            else:
                numbered = (f"{name}-{number}" if number > 1 else name for number in range(1, len(found) + 2))
                named[next(candidate for candidate in numbered if candidate not in named and candidate not in ours)] = (
                    source
                )
    if not named:
        raise InputError("No method is given. Name one, or leave out `methods=`.")
    return named


def code_of(source: MethodSource) -> str:
    return source if isinstance(source, str) else source.code


def check_known(methods: Mapping[str, MethodSource], known: Collection[str]) -> None:
    if unknown := [name for name in methods.values() if isinstance(name, str) and name not in known]:
        raise InputError(
            f"Unknown method {', '.join(unknown)}. Choose from {', '.join(known)}, or give your own {_FORMS}."
        )


def _as_list(methods: Any) -> list[Any]:
    if isinstance(methods, str):
        methods = [word.strip() for word in methods.split(",") if word.strip()]
    listed = list(methods) if isinstance(methods, list | tuple) else [methods]
    return list({_typed(method) or index: method for index, method in enumerate(listed)}.values())


def _typed(method: Any) -> str | None:
    return os.fspath(method) if isinstance(method, str | os.PathLike) else None


def _is_yaml(text: str) -> bool:
    return text.lower().endswith((".yml", ".yaml"))


def _resolve(method: Any, seed: int) -> tuple[str, MethodSource]:
    """The method's own idea of its name, and the method."""
    text = _typed(method)
    if isinstance(method, UserEstimator):
        return method.code, method
    if text and not re.search(r"[:./\\]", text):
        return text.lower(), text.lower()
    where = text or getattr(method, "__name__", type(method).__name__)
    with _loading(where, seed):
        name, made = (None, method) if text is None else _read(text)
        if isinstance(made, Mapping) and "pipeline" in made:
            made = _estimator_of(made, where, seed)
        elif isinstance(made, type) or (callable(made) and not hasattr(made, "fit")):
            name = name or where
            made = made()
        if not (hasattr(made, "fit") and hasattr(made, "predict")):
            raise InputError(
                f"{where} gives a {type(made).__name__}, which lacks fit or predict. Give a scikit-learn "
                "classifier, or a function or class that makes one without arguments."
            )
        if isinstance(made, Pipeline) and len(made) == 1 and isinstance(made[0], TrialClassifier):
            made = made[0]
        if ours := _our_name(made):
            return name or ours, ours
        steps = [step for _, step in made.steps] if isinstance(made, Pipeline) else [made]
        return name or "+".join(type(step).__name__ for step in steps), UserEstimator(made)


def _our_name(estimator: Any) -> str | None:
    """So that our own classifiers follow `rank=` and `seed=`, exactly as they do by name."""
    if type(estimator) not in (ReferenceDecoder, MultitaskDecoder):
        return None
    check_parameters(estimator)
    if is_public(estimator.cohort):
        name = f"{_our_name(clone(estimator).set_params(cohort=None, ch_names=None, classes=None))}-public"
        return name if name in METHODS else None
    if estimator.cohort is not None:
        return None
    if isinstance(estimator, ReferenceDecoder):
        return estimator.method if estimator.rank is None and not estimator.seed else None
    return decoder_name(estimator) if estimator.ch_names is None and estimator.classes is None else None


@contextmanager
def _loading(where: str, seed: int) -> Iterator[None]:
    """Routing is on, so that a file can call `set_fit_request`. What it sets of scikit-learn ends with it."""
    try:
        with seeded(seed), sklearn.config_context(enable_metadata_routing=True):
            yield
    except InputError:
        raise
    except (Exception, SystemExit) as problem:
        raise InputError(f"The method {where} cannot be loaded: {explain(problem)}") from problem


def _read(text: str) -> tuple[str, Any]:
    place, _, attribute = (text, "", "") if _is_yaml(text) else text.rpartition(":")
    if not place or (not _is_yaml(text) and not attribute.isidentifier()):
        raise InputError(f"{text} names no estimator. Give it {_FORMS}.")
    path = Path(place).expanduser()
    is_file = _is_yaml(text) or place.endswith(".py")
    if is_file and not path.is_file():
        raise InputError(f"{place}: no such file.")
    note_inputs([path])
    _make_importable(Path.cwd())
    if _is_yaml(text):
        config = _read_config(path)
        return str(config.get("name") or path.stem), config
    module = _run_file(path) if is_file else importlib.import_module(place)
    if not hasattr(module, attribute):
        near = difflib.get_close_matches(attribute, dir(module), cutoff=0.5)
        raise InputError(f"{place} defines no {attribute}." + f" Did you mean {' or '.join(near)}?" * bool(near))
    return f"{path.name}:{attribute}", getattr(module, attribute)


def _make_importable(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    importlib.invalidate_caches()


def _run_file(path: Path) -> ModuleType:
    """Compiled afresh: an edit within a second of the last import can get past the bytecode cache."""
    _make_importable(path.resolve().parent)
    module = ModuleType(f"{path.stem}_as_method")
    module.__file__ = str(path.resolve())
    sys.modules[module.__name__] = module  # Data classes look their module up.
    try:
        exec(compile(path.read_bytes(), module.__file__, "exec"), vars(module))
    finally:
        del sys.modules[module.__name__]
    return module


class _Loader(yaml.FullLoader):
    """MOABB's, but that 1e-3 is a number, as in YAML 1.2."""


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), "-+0123456789")


def _read_config(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        config = yaml.load(file, _Loader)
    if not isinstance(config, dict) or not isinstance(config.get("pipeline"), list):
        raise InputError(f"{path} is no MOABB pipeline: it needs a list of steps under `pipeline:`.")
    return config


def _estimator_of(config: Mapping[str, Any], where: str, seed: int) -> Any:
    """A `param_grid` is searched as MOABB does, by three folds of the training trials."""
    pipeline = config["pipeline"]
    grid = config.get("param_grid")
    if isinstance(pipeline, list):
        pipeline = _from_steps(pipeline, where)
    for candidate in ParameterGrid(grid or {}):
        for step in clone(pipeline).set_params(**candidate).get_params().values():
            if hasattr(step, "_parameter_constraints") and not isinstance(step, type):
                step._validate_params()
    return GridSearchCV(pipeline, grid, cv=StratifiedKFold(3, shuffle=True, random_state=seed)) if grid else pipeline


def _from_steps(steps: list[Any], where: str) -> Any:
    from moabb.pipelines.utils import create_pipeline_from_config

    if not steps or not all(isinstance(step, dict) and {"name", "from"} <= set(step) for step in steps):
        raise InputError(f"{where}: give each step of the pipeline a `name:` and the module that it is `from:`.")
    for step in steps:
        if unknown := ", ".join(str(key) for key in step if key not in _STEP_KEYS):
            raise InputError(f"{where}: the step {step['name']} has {unknown}. Put its settings under `parameters:`.")
    return create_pipeline_from_config([step | {"parameters": step.get("parameters") or {}} for step in steps])


# Their steps would take a covariance for a short epoch, without a word.
_OF_EPOCHS = ("mne.decoding", "pyriemann.estimation", "moabb.pipelines.features")
_OF_COVARIANCES = ("Covariances", "Shrinkage", "Vectorizer")


class GivenCovariances(Covariances):
    """Takes the place of a `Covariances` step, and keeps its parameters for a search that names them."""

    def transform(self, X: Array) -> Array:
        return X


def build(
    source: MethodSource, rank: int | None, seed: int, trials: Trials, with_others: bool = False
) -> TrialClassifier:
    """`with_others`, a pipeline gets other people's trials at the person's centre, unless it aligns them."""
    if isinstance(source, str):
        method = METHODS[source].build(rank, seed)
        # Online, its estimator is taken out and fitted on the cohort.
        if "estimator__sfreq" in parameters(method):
            method.set_params(estimator__sfreq=trials.sfreq)
        return for_unseen_subject(method) if with_others and takes_signal(method) else method
    estimator = source.build(seed)
    if isinstance(estimator, TrialClassifier):
        return estimator.build() if isinstance(estimator, ReferenceDecoder) and estimator.cohort is None else estimator
    for name, step in parameters(estimator).items():
        # A fitted decoder that serves as a step's cohort is the user's own object, and no step.
        if isinstance(step, CohortEstimator) and step.cohort is not None and "cohort" not in name.split("__")[1:]:
            _describe(trials, step)
    for name in _covariance_steps(estimator) if trials.kind == "covariances" else ():
        estimator.set_params(**{name: GivenCovariances()})
    if with_others and not asks_for(estimator, *TARGET_ARGUMENTS):
        return Aligned(estimator)
    return Pooled(estimator) if wants_cohort(estimator) else PerSubject(estimator)


def _describe(trials: Trials, step: CohortEstimator) -> None:
    """In a pipeline or a search it gets bare arrays, and needs to know what they hold to match its cohort to them."""
    known = {"ch_names": trials.ch_names, "sfreq": trials.sfreq}
    step.set_params(**{name: value for name, value in known.items() if getattr(step, name, False) is None})
    if (cohort := as_cohort(step.cohort)) and trials.preparation and not cohort.preparation:
        step.set_params(cohort=replace(cohort, preparation=trials.preparation))


def cohort_of(source: MethodSource) -> Any:
    """The cohort that a method names for itself, if any."""
    if isinstance(source, str):
        return METHODS[source].cohort if source in METHODS else None
    return source.cohort


def borrows(method: TrialClassifier) -> bool:
    """Whether a method uses other people's trials beside a person's labelled ones."""
    return not method.needs_labels or isinstance(method, Procrustes)


def learns_without_labels(source: MethodSource) -> bool:
    return not isinstance(source, str) or METHODS[source].learns


def variants_of(
    methods: Mapping[str, MethodSource], ranks: Sequence[int | None], seen: Mapping[str, Trials]
) -> dict[str, Variant]:
    """`seen` are the trials as each method gets them."""
    variants = []
    for name, source in methods.items():
        trials = seen[name]
        if trials.kind == "covariances" and needs_epochs(source):
            raise InputError(f"{trials.source} holds covariances, and {name} needs epochs. Leave it out of `methods=`.")
        if any(rank is not None and rank > trials.X.shape[1] for rank in ranks):
            raise InputError(f"`rank=` must lie between 1 and the number of channels, {trials.X.shape[1]}.")
        if isinstance(source, str):
            method_ranks = ranks if METHODS[source].takes_rank else [None]
            variants += [Variant(name, rank, source, METHODS[source].revision) for rank in method_ranks]
        else:
            variants.append(Variant(name, None, source.code, source.revision))
    if any(ranks) and not any(variant.rank for variant in variants):
        logger.warning("None of these methods takes a rank, so `rank=` is ignored.")
    return {
        variant.method if variant.rank is None else f"{variant.method}/{variant.rank}": variant for variant in variants
    }


def revised_for_shrunk_cohort(variants: dict[str, Variant]) -> dict[str, Variant]:
    """For data that holds covariances, an earlier revision gave the peers the cohort's without shrinkage."""
    return {
        name: variant._replace(revision=variant.revision + (variant.code in BASELINES))
        for name, variant in variants.items()
    }


def revised_for_others(variants: dict[str, Variant], methods: Mapping[str, MethodSource]) -> dict[str, Variant]:
    """An earlier revision gave a user's estimator no one else's trials, or gave them without recentring."""
    return {
        name: variant._replace(revision=variant.revision + (not isinstance(methods[variant.method], str)))
        for name, variant in variants.items()
    }


def notes_on_steps(methods: Mapping[str, MethodSource], seen: Mapping[str, Trials]) -> list[str]:
    skipping = ", ".join(
        name
        for name, source in methods.items()
        if not isinstance(source, str) and seen[name].kind == "covariances" and _covariance_steps(source.build(0))
    )
    return [f"The data holds covariances, so the step Covariances is skipped in {skipping}."] * bool(skipping)


def _covariance_steps(estimator: Any) -> list[str]:
    return [name for name, step in parameters(estimator).items() if type(step) is Covariances]


def needs_epochs(source: MethodSource) -> bool:
    if isinstance(source, str):
        return METHODS[source].needs_epochs
    steps = map(type, parameters(source.build(0)).values())
    return any(step.__module__.startswith(_OF_EPOCHS) and step.__name__ not in _OF_COVARIANCES for step in steps)
