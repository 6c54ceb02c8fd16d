"""Loads a model once, and saves its graphs, samples and true outputs for every target to share."""
