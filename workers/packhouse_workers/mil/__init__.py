"""Runs Core ML's ML Programs on torch, rounding each tensor to the type that the program declares."""

from packhouse_workers.mil.executor import Executor, Observer, State

__all__ = ["Executor", "Observer", "State"]
