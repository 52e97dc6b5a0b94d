"""Run a study to its end, storing each piece as it finishes, so that a run can be resumed."""

import logging
import re
import warnings
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from tqdm import tqdm

from bci_mtml.core.errors import InputError
from bci_mtml.evaluation.jobs import Attempt, Job
from bci_mtml.evaluation.store import as_table, open_store
from bci_mtml.evaluation.study import Study
from bci_mtml.evaluation.workers import on_cluster, on_cores

logger = logging.getLogger(__name__)

_NUMBER = re.compile(r"\d+(\.\d+)?(e[+-]?\d+)?")


class Failure(NamedTuple):
    variant: str
    unit: str
    message: str


@dataclass(frozen=True)
class Outcome:
    """`results` has `COLUMNS` and `confusion`. It and `failures` are in the study's order."""

    results: pd.DataFrame
    failures: list[Failure]


def run_study(
    study: Study, folder: str | Path, *, jobs: int = 1, scheduler: str | None = None, progress: bool = True
) -> Outcome:
    """Do what `folder` still lacks of `study`, and write `results.csv` there.

    The work runs on `jobs` cores (-1: all), or on the Dask cluster whose address is `scheduler`. A variant
    that raises an error becomes one of the outcome's failures, and is tried again by the next call.
    """
    if jobs == 0:
        raise InputError("`jobs=` cannot be 0. Give a number of cores, or -1 for all of them.")
    grid = [(unit, variant) for unit in study.units for variant in study.variants]
    with open_store(folder, study) as store:
        done = {(attempt.unit, attempt.variant): attempt for attempt in store.finished()}
        if done:
            logger.info("Resuming in %s: %d of %d fits are already done.", folder, len(done), len(grid))
        lacking = {
            unit: tuple(variant for variant in study.variants if (unit, variant) not in done) for unit in study.units
        }
        work = [Job(unit, variants) for unit, variants in lacking.items() if variants]
        source = on_cluster(study, work, scheduler) if scheduler and work else on_cores(study, work, jobs)
        bar = tqdm(total=len(grid), initial=len(done), unit="fit", disable=not (progress and work))
        with closing(source), bar:
            for attempt in source:
                if attempt.error is None:
                    store.save(attempt)
                else:
                    bar.set_postfix_str(f"{attempt.variant} failed", refresh=False)
                done[attempt.unit, attempt.variant] = attempt
                bar.update()
        attempts = [done[cell] for cell in grid]
        results = as_table(attempts)
        store.write_results(results)
    _warn_once_each(attempts)
    return Outcome(results, [Failure(a.variant, a.unit, a.error) for a in attempts if a.error is not None])


def _warn_once_each(attempts: Iterable[Attempt]) -> None:
    """Messages that differ only in their numbers are one warning."""
    kinds: dict[str, list[tuple[str, Attempt]]] = {}
    for attempt in attempts:
        for message in attempt.warnings:
            kinds.setdefault(_NUMBER.sub("#", message), []).append((message, attempt))
    for cases in kinds.values():
        variants = ", ".join(dict.fromkeys(attempt.variant for _, attempt in cases))
        more = f"; {len(cases) - 1} more like it" if len(cases) > 1 else ""
        warnings.warn(f"{cases[0][0]} (in {variants}{more})", stacklevel=3)
