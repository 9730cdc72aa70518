"""Trains embedding-heavy models on CPUs and MPI clusters.

>>> model = lacuna.train(frame, label="clicked", model="fm")
>>> model.predict(new_frame)

The scikit-learn estimators are in `lacuna.sklearn`.
"""

# This comes first, since PyArrow may need a newer C++ library than the one that the compiled module would load.
import pyarrow  # noqa: F401

from . import _exit  # noqa: F401
from ._core import VERSION, launched_rank
from ._errors import DataWarning, Error, OptionError
from ._model import Model, load, train
from ._options import TrainOptions
from ._results import Embeddings, Explanation, Output, Report, Scores, UnknownValues

__version__ = VERSION
__all__ = [
    "DataWarning",
    "Embeddings",
    "Error",
    "Explanation",
    "Model",
    "OptionError",
    "Output",
    "Report",
    "Scores",
    "TrainOptions",
    "UnknownValues",
    "launched_rank",
    "load",
    "train",
]
