"""Ending a command."""

import os
import sys
import threading
from typing import NoReturn


def leave(status: int) -> NoReturn:
    """Exit. Python's own exit aborts if the model's thread is still loading or stuck in native code."""
    if any(thread.name == "model" for thread in threading.enumerate()):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)
