"""A scorer that costs nothing, and a worker that uses it: `python tests/cheap.py worker`.

Text with "fake" is flagged and text with "dubious" goes to review. These words make it misbehave:

    raises          the batch fails
    kills           the process dies
    hangs           the model never returns
    confuses        the score is no number, which the policy fails on
    breaks          every later batch fails too

CHEAP_DELAY is the seconds that each post takes.
"""

import os
import signal
import threading
import time

from veristream.events import ModelId
from veristream.models.classifier import Classifier
from veristream.models.samples import Score
from veristream.models.thresholds import Thresholds


class CheapScorer:
    image_size = 32

    def __init__(self, delay=0.0):
        self.delay = delay
        self.broken = False

    def score(self, samples):
        if self.delay:
            time.sleep(self.delay * len(samples))
        return [self._score(sample, len(samples)) for sample in samples]

    def _score(self, sample, batch):
        text = sample.post.text
        self.broken |= "breaks" in text
        if self.broken or "raises" in text:
            raise RuntimeError("the cheap scorer was told to fail")
        if "kills" in text:
            os.kill(os.getpid(), signal.SIGKILL)
        if "hangs" in text:
            threading.Event().wait()
        if "confuses" in text:
            return Score(None)
        signals = {"pictures": len(sample.pictures), "batch": batch}
        if sample.authors and sample.authors[0].followers is not None:
            signals["followers"] = sample.authors[0].followers
        return Score(5.0 if "fake" in text else 1.0 if "dubious" in text else -5.0, signals)


def cheap_classifier(*, delay=0.0, version="1", may_flag=True):
    return Classifier(
        CheapScorer(delay), Thresholds(), ModelId(name="cheap", version=version), may_flag=may_flag
    )


def run_command():
    """The real command line, with this scorer for whichever model is named."""
    from veristream.cli.main import main

    def load(model, *, engine, may_flag, warm=True):
        return cheap_classifier(
            delay=float(os.environ.get("CHEAP_DELAY", 0)), version=model, may_flag=may_flag
        )

    Classifier.load = load
    main()


if __name__ == "__main__":
    run_command()
