from . import architecture as architecture
from . import bounds as bounds
from . import data as data
from . import divergence as divergence
from . import losses as losses
from . import measures as measures
from . import nn as nn
from .analysis.error_estimation import estimate_error as estimate_error
from .analysis.extrapolation import extrapolate as extrapolate
from .commands.advise import advise as advise
from .commands.certify import certify as certify
from .commands.compare import compare as compare
from .commands.compare.curves import compare_curves as compare_curves
from .commands.layers import layers as layers
from .commands.load_report import load_report as load_report
from .commands.measure import measure as measure
from .commands.predict import predict as predict
from .commands.run import load_results as load_results
from .commands.run import run as run
from .errors import InputError as InputError
from .experiment.trained import load_run as load_run
from .training.seeds import train_seeds as train_seeds

__version__: str
