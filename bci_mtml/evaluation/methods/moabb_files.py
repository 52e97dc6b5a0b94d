"""MOABB's pipeline files, checked when they are read: a search would drop a mistyped candidate with a mere warning."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, ParameterGrid, StratifiedKFold

from bci_mtml.core.errors import InputError

_STEP_KEYS = {"name", "from", "parameters"}


class _Loader(yaml.FullLoader):
    """MOABB's, but that 1e-3 is a number, as in YAML 1.2."""


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), "-+0123456789")


def read_config(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        config = yaml.load(file, _Loader)
    if not isinstance(config, dict) or not isinstance(config.get("pipeline"), list):
        raise InputError(f"{path} is no MOABB pipeline: it needs a list of steps under `pipeline:`.")
    return config


def estimator_of(config: Mapping[str, Any], where: str, seed: int) -> Any:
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
