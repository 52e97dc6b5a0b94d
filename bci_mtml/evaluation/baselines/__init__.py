"""The methods that the decoder is compared with, and the adapters that run any estimator beside them.

Each is imported when it is first built: pyRiemann brings matplotlib and much of scikit-learn with it.
"""

from bci_mtml.utils.lazy import exports

_NAMES = {
    "tangent": "BandLogistic Boosted LEML Neighbours PooledLogistic RunCentredLogistic SelfTrainedLogistic "
    "WeightedTransfer logistic",
    "published": "AugmentedCovarianceSVM FilterBankCSP GivenCovariances MDM MDWM Procrustes TunedCSP",
}
__getattr__, __dir__ = exports(
    __name__, {name: f"evaluation.baselines.{module}" for module, names in _NAMES.items() for name in names.split()}
)
