"""Vector data in tasks: the four benchmark sets of Wang et al. (2019), or a user's CSV or `.npz`."""

from bci_mtml.datasets.vectors.loading import is_vector_source, load_vectors
from bci_mtml.datasets.vectors.record import VectorTasks

__all__ = ["VectorTasks", "is_vector_source", "load_vectors"]
