"""Each method, under the one name that the command line, `pipelines/`, the reports and `ReferenceDecoder` use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, cast

from numpy.typing import ArrayLike

from bci_mtml.datasets.acquisition import Acquisition
from bci_mtml.datasets.inputs import band_passed
from bci_mtml.datasets.trials import Trials
from bci_mtml.decoder.classifier import CohortEstimator, TrialClassifier
from bci_mtml.decoder.membership import Members
from bci_mtml.decoder.multitask import MultitaskDecoder
from bci_mtml.decoder.start import as_cohort, start_for
from bci_mtml.evaluation import baselines as peers
from bci_mtml.evaluation.baselines.adapters import AtTrialsRate, PerSubject, QuickPooled
from bci_mtml.evaluation.baselines.base import Baseline, CohortFeatures, Features, TargetModel
from bci_mtml.utils.errors import InputError, warn
from bci_mtml.utils.validation import POSITIVE, one_of, whole_from

_BOOSTED_RANK = 8
_KERNEL_RANK = 10
_DECODER_REVISION = 4


@dataclass(frozen=True)
class Method:
    build: Callable[[int | None, int], TrialClassifier]  # from a rank and a seed
    takes_rank: bool = False
    needs_epochs: bool = False
    by_default: bool = True
    revision: int = 1  # Raise it when the method's results change, so that a resumed run never mixes the two.
    cohort: str | None = None  # whom an evaluation fits it on, in place of the other subjects
    learns: bool = True  # False keeps a method that could learn from an online session's unlabelled trials from it
    gives_scores: bool = True


def _decoder(**parameters: Any) -> Method:
    return Method(
        lambda *_: MultitaskDecoder(**parameters),
        needs_epochs=parameters.get("features") in ("filter-bank", "time-delay"),
        by_default=not parameters,
        revision=_DECODER_REVISION,
    )


def _kernel(learner: str, first: object, seed: int) -> PerSubject:
    from bci_mtml import kernel

    embedding = getattr(kernel, learner)(first, kernel="log-euclidean", random_state=seed)
    return PerSubject(peers.Neighbours(embedding), "recentred")


_OF_EPOCHS: dict[str, Any] = {"needs_epochs": True, "by_default": False}
BASELINES = {
    "mt-bml": Method(lambda *_: peers.Boosted(), revision=2),
    "st-bml": Method(lambda *_: peers.Boosted(multitask=False), revision=2),
    "mt-lrbml": Method(lambda rank, _: peers.Boosted(True, rank or _BOOSTED_RANK), takes_rank=True, revision=2),
    "st-lrbml": Method(lambda rank, _: peers.Boosted(False, rank or _BOOSTED_RANK), takes_rank=True, revision=2),
    "euclidean": Method(lambda *_: PerSubject(peers.Neighbours(), "covariances")),
    "lem": Method(lambda *_: PerSubject(peers.Neighbours(), "logs")),
    "csp": Method(lambda *_: PerSubject(peers.TunedCSP(), "covariances"), revision=2),
    "leml": Method(lambda rank, seed: PerSubject(peers.LEML(rank, seed), "logs"), takes_rank=True),
    "mdm": Method(lambda *_: PerSubject(peers.MDM(), "covariances")),
    "ts-lr": Method(lambda *_: PerSubject(peers.logistic(), "tangent")),
    "ts-lr-run-centred": Method(lambda *_: PerSubject(peers.RunCentredLogistic(), "tangent")),
    "ts-lr-pooled": Method(lambda *_: QuickPooled(peers.PooledLogistic(), "tangent")),
    "ts-lr-transfer": Method(lambda *_: peers.WeightedTransfer()),
    "ts-lr-bands": Method(lambda *_: PerSubject(peers.BandLogistic(), "bands"), needs_epochs=True),
    "ts-lr-transfer-bands": Method(lambda *_: peers.WeightedTransfer("bands"), **_OF_EPOCHS),
    "fbcsp": Method(lambda _, seed: AtTrialsRate(peers.FilterBankCSP(seed=seed)), **_OF_EPOCHS),
    "acm-ts-svm": Method(lambda _, seed: PerSubject(peers.AugmentedCovarianceSVM(seed=seed)), **_OF_EPOCHS),
    "mdwm": Method(lambda *_: peers.MDWM()),
    "rpa": Method(lambda *_: peers.Procrustes()),
    "logdet-kernel": Method(lambda _, seed: _kernel("KernelLearner", "logdet", seed), by_default=False, revision=2),
    "trace-ssikdr": Method(
        lambda rank, seed: _kernel("TraceSSIKDR", rank or _KERNEL_RANK, seed),
        takes_rank=True,
        by_default=False,
        revision=2,
    ),
}
DECODERS = {
    "mtml": _decoder(),
    "mtml-one-band": _decoder(features="covariance"),
    "mtml-filter-bank": _decoder(features="filter-bank"),
    "mtml-time-delay": _decoder(features="time-delay"),
    "mtml-no-shared-metric": _decoder(share_metric=False),
    "mtml-no-personal-metric": _decoder(rank=0),
    "mtml-no-metric": _decoder(share_metric=False, rank=0),
    "mtml-no-shared-head": _decoder(share_head=False),
}
METHODS = {
    **DECODERS,
    "mtml-recentring-only": replace(DECODERS["mtml"], learns=False, by_default=False),
    **BASELINES,
    "ts-lr-self-trained": Method(lambda *_: peers.SelfTrainedLogistic(), by_default=False),
}
METHODS |= {
    f"{name}-public": replace(METHODS[name], cohort="public", by_default=False)
    for name in ("mtml", "ts-lr-pooled", "ts-lr-transfer", "ts-lr-transfer-bands", "mdwm", "rpa")
}
DEFAULT_METHODS = tuple(name for name, method in METHODS.items() if method.by_default)


class ReferenceDecoder(CohortEstimator, Baseline):
    """A method of `evaluate`, for MOABB and scikit-learn. It decodes the target, unless `predict` gets `subjects`.

    For a person whose labels it needs and lacks, a method trains on all the labelled trials as if they were one
    person's, as MOABB's own pipelines do.

    Parameters
    ----------
    method : str
        Such as "ts-lr" or "ts-lr-transfer".
    rank, seed : int
        For the methods that have them.
    cohort : "public", Cohort or None
        Other people's trials, for a method that borrows from them.
    ch_names, classes, sfreq
        As for `MultitaskDecoder`.
    """

    _allowed = {
        **CohortEstimator._allowed,
        "method": one_of(BASELINES),
        "rank": whole_from(1).or_none(),
        "sfreq": POSITIVE.or_none(),
        "seed": whole_from(0),
    }

    def __init__(
        self,
        method: str = "ts-lr",
        *,
        rank: int | None = None,
        seed: int = 0,
        cohort: Any = None,
        ch_names: Sequence[str] | None = None,
        classes: Sequence[str] | None = None,
        sfreq: float | None = None,
    ) -> None:
        self.method = method
        self.rank = rank
        self.seed = seed
        self.cohort = cohort
        self.ch_names = ch_names
        self.classes = classes
        self.sfreq = sfreq

    def fit(
        self,
        X: Any,
        y: ArrayLike | None = None,
        subjects: ArrayLike | None = None,
        runs: ArrayLike | None = None,
        X_target_unlabeled: Any = None,
        X_target_labeled: Any = None,
        y_target_labeled: ArrayLike | None = None,
    ) -> Self:
        super().fit(X, y, subjects, runs, X_target_unlabeled, X_target_labeled, y_target_labeled)
        self.start_session()  # MOABB times `fit`, so the target's model is not left for later
        return self

    def fit_target(self, cohort: CohortFeatures, target: Features) -> TargetModel:
        return self.build().fit_target(cohort, target)

    def build(self) -> Baseline:
        """The method that this stands for, unfitted."""
        return cast(Baseline, BASELINES[self.method].build(self.rank, self.seed))

    def _fit(self, cohort: dict[str, Trials]) -> None:
        people = self._described(cohort)
        first = next(iter(people.values()))
        if first.kind == "epochs" and not first.sfreq and self.build().takes_bands:
            warn(f"Without a sampling rate, {self.method} has only the broad band. Give `sfreq=`.")
        self._acquisition = Acquisition.of(first)
        if self.cohort is None:
            super()._fit(people)
            return
        if (recordings := as_cohort(self.cohort)) is None:
            raise InputError(
                f"{self.method} learns from trials, which a model lacks. Give `cohort=` 'public' or a Cohort."
            )
        start = start_for(recordings, first, self.classes_, self.classes, self._events, {})
        others = start.trials()
        self.classes_ = start.classes
        self._acquisition = replace(
            Acquisition.of(others), sfreq=first.sfreq, preparation=first.preparation, array_channels=first.ch_names
        )
        people = {name: self._acquisition.read(band_passed(trials, others.passband)) for name, trials in people.items()}
        members = others.by_subject()
        for name in Members.of(others).among(people.values()):
            del members[name]
        super()._fit(members | people)

    def _models_for(self, names: list[str], told: bool) -> list[str | None]:
        return [name if told and name in self.subjects_ else self.subject_ for name in names]
