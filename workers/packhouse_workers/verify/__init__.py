"""Runs a package's saved bytes, compares them with the source model, and applies the gates."""
