"""`compression: auto`: finds a scheme for each layer. A named scheme is mended by the same means."""

from packhouse_workers.compression.auto.budget import Budget
from packhouse_workers.compression.auto.graphs import Graphs
from packhouse_workers.compression.auto.mending import mend

__all__ = ["Budget", "Graphs", "mend"]
