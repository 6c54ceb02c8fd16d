"""The server's side of a release: it finds the facts in the records, judges, signs and publishes."""
