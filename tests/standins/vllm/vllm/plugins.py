"""The first thing that a check of the flags calls. The stand-in has no parser for it, but can be as slow."""

import os
import time


def load_general_plugins():
    time.sleep(float(os.environ.get("STANDIN_CHECK_SECONDS", 0)))
