"""Packages every member of a collection that others chose, and lists what fails by cause.

    python -m benchmarks.sweeps operators|transformers|vision [NAME...] [--sample N] [--results FILE]

A results file gets a line for each case as it ends, and a later run goes on from there.
"""
