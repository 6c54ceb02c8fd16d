"""`compression: auto`: finds a scheme for each layer."""

from packhouse_workers.compression.auto.budget import Budget
from packhouse_workers.compression.auto.graphs import Graphs

__all__ = ["Budget", "Graphs"]
