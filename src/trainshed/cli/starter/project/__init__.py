from .datamodule import Spirals
from .module import Classifier, Net

__all__ = ["Classifier", "Net", "Spirals"]
