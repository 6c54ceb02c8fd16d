"""A head start, and a task that says what it found of it."""

import os
import time

done_by = []


def begin(ending):
    done_by.append(os.getpid())
    if ending == "raises":
        raise ValueError
    if ending == "crashes":
        os.abort()
    if ending == "hangs":
        time.sleep(600)


def take():
    return done_by.pop() if done_by else None
