"""The REST API. It keeps records and moves bytes, and never opens a model."""
