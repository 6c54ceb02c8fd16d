"""Gates a mobile release. Nothing here loads a model, so it runs in the API and the light install."""
