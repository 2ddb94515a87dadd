"""How well an index ranks labelled images."""

from cbir_dist.analysis.evaluation.run import evaluate
from cbir_dist.analysis.evaluation.scores import Evaluation, Scores

__all__ = ["Evaluation", "Scores", "evaluate"]
