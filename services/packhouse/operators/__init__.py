"""Whether an app can load a model, and what its library will weigh."""
