"""Apart from the tests, so that a spawned worker need not import TensorFlow."""

import os
import resource


def allow_few_files(worker):
    limit = max(map(int, os.listdir("/dev/fd"))) + 12
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
