"""`compression: auto`: finds a scheme for each layer, then converts as if the config had named them."""

from packhouse_workers.compression.auto.budget import convert_to_budget
from packhouse_workers.compression.auto.graphs import Graphs

__all__ = ["Graphs", "convert_to_budget"]
