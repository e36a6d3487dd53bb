"""A trainer for tests of the training job; `minutes` chooses how it ends."""

import os
import time

from pleura.errors import PleuraError
from pleura.server.training_worker import TrainingResult

SUCCEEDS, REFUSES, CRASHES, RUNS_ON = 1, 2, 3, 4


def train(studies, minutes, on_progress, should_stop):
    print("A library's chatter must not be taken for a report.")
    on_progress(0.25, "A quarter.")
    if minutes == REFUSES:
        raise PleuraError("There are no checked labels.")
    if minutes == CRASHES:
        os._exit(9)
    while minutes == RUNS_ON and not should_stop():
        time.sleep(0.02)
    return TrainingResult("Stopped.", False) if minutes == RUNS_ON else TrainingResult("Better.", True, 0.9)
