"""The service's records, in SQLite or Postgres. They are the truth; the queue only wakes workers.

Functions here take a connection, so that a caller can put several in one transaction. Whatever writes to a
build or its jobs locks the build's row first. That rules out deadlocks, numbers its events in commit order,
and lets exactly one job be the last.
"""
