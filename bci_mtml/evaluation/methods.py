"""`methods=`: from names of ours, `file.py:name`, `module:name`, MOABB's YAML files and estimators to classifiers."""

import difflib
import importlib
import os
import re
import sys
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import sklearn
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, ParameterGrid, StratifiedKFold
from sklearn.pipeline import Pipeline

from bci_mtml.datasets.trials import Trials
from bci_mtml.decoder.classifier import TARGET_ARGUMENTS, CohortEstimator, TrialClassifier
from bci_mtml.decoder.multitask import MultitaskDecoder
from bci_mtml.decoder.start import as_cohort
from bci_mtml.decoder.summary import is_public
from bci_mtml.evaluation import baselines
from bci_mtml.evaluation.baselines import adapters
from bci_mtml.evaluation.registry import DECODERS, METHODS, Method, ReferenceDecoder
from bci_mtml.evaluation.user_code import UserEstimator, explain, seeded
from bci_mtml.utils.errors import InputError, ignoring
from bci_mtml.utils.files import note_inputs
from bci_mtml.utils.validation import check_parameters

MethodSource = str | UserEstimator  # the name of one of our methods, or a user's
_FORMS = "as file.py:name, module:name or a MOABB .yml file"
_POWER_OF_TEN = re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$")


def named_methods(methods: Any, seed: int, known: Collection[str] = ()) -> dict[str, MethodSource]:
    """From one method, a list of them, or a dict by name. `known` are the names of ours, if they are to be checked."""
    if isinstance(methods, str):
        methods = [word.strip() for word in methods.split(",") if word.strip()]
    if isinstance(methods, Mapping):
        named = {str(name): _resolve(method, seed)[1] for name, method in methods.items()}
    else:
        named = _name_each(methods if isinstance(methods, list | tuple) else [methods], seed)
    if not named:
        raise InputError("No method is given. Name one, or leave out `methods=`.")
    if known and (unknown := ", ".join(one for one in named.values() if isinstance(one, str) and one not in known)):
        raise InputError(f"Unknown method {unknown}. Choose from {', '.join(known)}, or give your own {_FORMS}.")
    return named


def traits(source: MethodSource) -> Method | UserEstimator:
    return METHODS[source] if isinstance(source, str) else source


def _name_each(methods: Collection[Any], seed: int) -> dict[str, MethodSource]:
    """Names that would clash are given as typed, or numbered."""
    distinct = {_typed(method) or index: method for index, method in enumerate(methods)}
    found = [(_typed(method), *_resolve(method, seed)) for method in distinct.values()]
    reserved = {name for typed, name, _ in found if typed.lower() == name}
    named: dict[str, MethodSource] = {}
    for typed, name, source in found:
        if typed.lower() != name:
            others = [typed] if typed else (f"{name}-{number}" for number in count(2))
            name = next((one for one in chain([name], others) if one not in {*named, *reserved}), typed)
        named[name] = source
    return named


def _typed(method: Any) -> str:
    return os.fspath(method) if isinstance(method, str | os.PathLike) else ""


def _resolve(method: Any, seed: int) -> tuple[str, MethodSource]:
    """The method's own idea of its name, and the method."""
    text = _typed(method)
    if isinstance(method, UserEstimator):
        return method.code, method
    if text and not re.search(r"[:./\\]", text):
        return text.lower(), text.lower()
    where = text or getattr(method, "__name__", type(method).__name__)
    try:
        # Routing is on, so that a file can call `set_fit_request`. What it sets of scikit-learn ends with it.
        with seeded(seed), sklearn.config_context(enable_metadata_routing=True):
            return _make(*(_read(text) if text else ("", method)), where, seed)
    except InputError:
        raise
    except (Exception, SystemExit) as problem:
        raise InputError(f"The method {where} cannot be loaded: {explain(problem)}") from problem


def _make(name: str, made: Any, where: str, seed: int) -> tuple[str, MethodSource]:
    if isinstance(made, Mapping) and "pipeline" in made:
        made = _from_config(made, where, seed)
    elif isinstance(made, type) or (callable(made) and not hasattr(made, "fit")):
        name, made = name or where, made()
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
    if estimator.ch_names is not None or estimator.classes is not None:
        return None
    given = estimator.get_params()
    return next((name for name, method in DECODERS.items() if method.build(None, 0).get_params() == given), None)


def _read(text: str) -> tuple[str, Any]:
    is_yaml = text.lower().endswith((".yml", ".yaml"))
    place, _, attribute = (text, "", "") if is_yaml else text.rpartition(":")
    if not (is_yaml or (place and attribute.isidentifier())):
        raise InputError(f"{text} names no estimator. Give it {_FORMS}.")
    path, is_file = Path(place).expanduser(), is_yaml or place.endswith(".py")
    if is_file and not path.is_file():
        raise InputError(f"{place}: no such file.")
    note_inputs([path])
    _make_importable(Path.cwd())
    if is_yaml:
        return _read_config(path)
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


def _read_config(path: Path) -> tuple[str, dict[str, Any]]:
    import yaml

    class Loader(yaml.FullLoader):
        """MOABB's, but that 1e-3 is a number, as in YAML 1.2."""

    Loader.add_implicit_resolver("tag:yaml.org,2002:float", _POWER_OF_TEN, "-+0123456789")
    with path.open("rb") as file:
        config = yaml.load(file, Loader)
    if not isinstance(config, dict) or not isinstance(config.get("pipeline"), list):
        raise InputError(f"{path} is no MOABB pipeline: it needs a list of steps under `pipeline:`.")
    return str(config.get("name") or path.stem), config


def _from_config(config: Mapping[str, Any], where: str, seed: int) -> Any:
    """A `param_grid` is searched as MOABB does, by three folds of the training trials."""
    pipeline, grid = config["pipeline"], config.get("param_grid")
    if isinstance(pipeline, list):
        from moabb.pipelines.utils import create_pipeline_from_config

        if not pipeline or not all(isinstance(step, dict) and {"name", "from"} <= set(step) for step in pipeline):
            raise InputError(f"{where}: give each step of the pipeline a `name:` and the module that it is `from:`.")
        for step in pipeline:
            if extra := ", ".join(str(key) for key in step if key not in ("name", "from", "parameters")):
                raise InputError(f"{where}: the step {step['name']} has {extra}. Put its settings under `parameters:`.")
        pipeline = create_pipeline_from_config([one | {"parameters": one.get("parameters") or {}} for one in pipeline])
    for candidate in ParameterGrid(grid or {}):
        for step in clone(pipeline).set_params(**candidate).get_params().values():
            _check_step(step)
    return GridSearchCV(pipeline, grid, cv=StratifiedKFold(3, shuffle=True, random_state=seed)) if grid else pipeline


def _check_step(step: Any) -> None:
    """scikit-learn's `fit` checks the parameters before it looks at the data. Another's might do anything."""
    if isinstance(step, type) or not hasattr(step, "fit"):
        return
    parts = [step, *adapters.parameters(step).values()]
    if not all(part.fit.__module__.startswith("sklearn.") for part in parts if hasattr(part, "fit")):
        return
    try:
        with ignoring():
            clone(step).fit(np.empty((0, 0)), np.empty(0))
    except Exception as error:  # Any other complaint is of the missing trials.
        if f"parameter of {type(step).__name__} must" in str(error):
            raise


def build(source: MethodSource, rank: int | None, seed: int, trials: Trials, with_others: bool) -> TrialClassifier:
    """`with_others`, a pipeline gets other people's trials at the person's centre, unless it aligns them."""
    if isinstance(source, str):
        method = METHODS[source].build(rank, seed)
        if isinstance(method, adapters.AtTrialsRate):  # Online, its estimator is taken out and fitted on the cohort.
            method.set_params(estimator__sfreq=trials.sfreq)
        return adapters.for_unseen_subject(method) if with_others and adapters.takes_signal(method) else method
    estimator = source.build(seed)
    if isinstance(estimator, TrialClassifier):
        return estimator.build() if isinstance(estimator, ReferenceDecoder) and estimator.cohort is None else estimator
    for name, step in adapters.parameters(estimator).items():
        # A fitted decoder that serves as a step's cohort is the user's own object, and no step.
        if isinstance(step, CohortEstimator) and step.cohort is not None and "cohort" not in name.split("__")[1:]:
            _describe(trials, step)
        if trials.kind == "covariances" and adapters.is_covariance_step(step):
            estimator.set_params(**{name: baselines.GivenCovariances()})
    if with_others and not adapters.asks_for(estimator, *TARGET_ARGUMENTS):
        return adapters.Aligned(estimator)
    return adapters.Pooled(estimator) if adapters.wants_cohort(estimator) else adapters.PerSubject(estimator)


def _describe(trials: Trials, step: CohortEstimator) -> None:
    """In a pipeline or a search it gets bare arrays, and needs to know what they hold to match its cohort to them."""
    known = {"ch_names": trials.ch_names, "sfreq": trials.sfreq}
    step.set_params(**{name: value for name, value in known.items() if getattr(step, name, False) is None})
    if (cohort := as_cohort(step.cohort)) and trials.preparation and not cohort.preparation:
        step.set_params(cohort=replace(cohort, preparation=trials.preparation))
