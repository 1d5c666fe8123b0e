# The door: what `bundler` may import from here.
from .examples import Contestant, DataSet, Example, Metric, Window
from .limits import ACCURACY_DROP, AGREEMENT, check_measurable, checks_of
from .outputs import Scorer
from .running import DataRun, Evaluation, Setting, evaluate

__all__ = [
    "ACCURACY_DROP",
    "AGREEMENT",
    "Contestant",
    "DataRun",
    "DataSet",
    "Evaluation",
    "Example",
    "Metric",
    "Scorer",
    "Setting",
    "Window",
    "check_measurable",
    "checks_of",
    "evaluate",
]
