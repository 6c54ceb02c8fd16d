"""Rewrites a captured graph until a target can run it. Repairs go by kind of operator, never by model."""
