"""An author's credibility: EFND's section 3.4, with each term bounded to 0..1."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np

from veristream.events import Author, Signals
from veristream.models.batches import Floats

WEIGHTS = np.array([0.5, 0.2, 0.1, 0.2])  # eq. 14: status, lifespan, type, activity
FEATURES = 6  # whether there is a profile, the four terms, their total
UNKNOWN = 0.5
DAYS_A_MONTH = 30.44
BUSY = 100  # posts a month at which activity is one half


def terms(author: Author, at: datetime | None, network_start: datetime) -> list[float]:
    """Ages are taken at the post's time, so that a replay gives the same score."""
    status = float(bool(author.verified))
    lifespan = kind = activity = UNKNOWN
    if author.followers is not None and author.friends is not None and author.followers + author.friends:
        kind = author.followers / (author.followers + author.friends)  # eq. 12's ratio r, as r / (1 + r)
    at = at or author.observed_at
    if at and author.created_at:
        months = _months(author.created_at, at)
        lifespan = min(months / _months(network_start, at), 1.0)  # eq. 11, as a share
        if author.posts is not None:
            rate = (author.posts + (author.reposts or 0) / 4) / months  # eq. 13
            activity = rate / (rate + BUSY)
    return [status, lifespan, kind, activity]


def credibility(authors: Sequence[Author], at: datetime | None, network_start: datetime) -> Floats:
    """Return a model's inputs, all zero without a profile. An article's sharers are averaged."""
    if not authors:
        return np.zeros(FEATURES, np.float32)
    mean = np.mean([terms(author, at, network_start) for author in authors], 0)
    return np.array([1, *mean, math.fsum(mean * WEIGHTS)], np.float32)


def author_signals(features: Floats) -> Signals:
    return {"author_credibility": round(float(features[-1]), 4)} if features[0] else {}


def _months(start: datetime, end: datetime) -> float:
    start, end = (time if time.tzinfo else time.replace(tzinfo=UTC) for time in (start, end))
    return max((end - start).days / DAYS_A_MONTH, 1.0)
