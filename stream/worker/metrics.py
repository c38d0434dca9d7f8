"""What a worker tells Prometheus."""

import collections
from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector

from veristream.events import Verdict
from veristream.pipeline.runners import Timing
from veristream.pipeline.stages import STAGES
from veristream.pipeline.stages.model import Model

TIMED = ("parse", *(stage.name for stage in STAGES), "queue", "publish", "total")
SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    """Replays count only as `replayed`, so that they set off no alert."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(f"veristream_{name}", about, labels, registry=registry)

        def gauge(name: str, about: str, *labels: str) -> Gauge:
            return Gauge(f"veristream_{name}", about, labels, registry=registry)

        def histogram(name: str, about: str, buckets: Sequence[float], *labels: str) -> Histogram:
            return Histogram(f"veristream_{name}", about, labels, buckets=buckets, registry=registry)

        self.lag = gauge("lag", "Messages not yet answered, on the partitions of this worker", "partition")
        self.in_flight = gauge("in_flight", "Messages in the pipeline")
        self.oldest = gauge("oldest_in_flight_seconds", "Age of the oldest message in the pipeline")
        self.stalled = gauge("stalled_seconds", "Time without progress while work waits, or without Kafka")
        self.ready = gauge("ready", "1 when the model is warm and the worker is in its group")
        self.redis_up = gauge("redis_up", "0 while Redis is configured and cannot be used")
        self.awaiting_schema = gauge("awaiting_schema", "1 while posts wait for the Schema Registry")
        self.fact_checks = gauge("fact_checks", "Fact-checks on this worker's list")
        self.claims_waiting = gauge("claims_waiting", "Claims that are not yet found by their meaning")
        self.batch_size = histogram("batch_size", "Posts in a batch", [2**n for n in range(10)])
        self.score = histogram("score", "Scores", [n / 20 for n in range(1, 21)])
        seconds = histogram("stage_seconds", "Time that a batch spends in a stage", SECONDS, "stage")
        self.stages = {stage: seconds.labels(stage) for stage in TIMED}
        self.verdicts = counter("verdicts", "Verdicts published", "decision", "decided_by")
        self.degraded_verdicts = counter("degraded_verdicts", "Verdicts with any degraded code")
        self.degraded = counter("degraded", "Degraded codes in verdicts", "code")
        self.dead_letters = counter("dead_letters", "Posts that became dead letters", "reason")
        self.tombstones = counter("tombstones", "Messages without a value")
        self.skipped = counter("skipped_events", "A platform's events that hold no post, such as likes")
        self.replayed = counter("replayed", "Answers to posts with a run header")
        self.input_gaps = counter("input_gaps", "Times that unread posts vanished from Kafka", "cause")
        self.feedback_failures = counter("feedback_failures", "Times that handling labels failed")
        self.model = Info("veristream_model", "The model in use", registry=registry)
        # A series that first appears with a value of 1 shows no increase.
        for decision in ("flag", "review", "allow"):
            self.verdicts.labels(decision, "model")
        for cause in ("expired", "recreated"):
            self.input_gaps.labels(cause)

    def observe(self, timing: Timing) -> None:
        self.stages[timing.stage].observe(timing.seconds)
        if timing.stage == Model.name:
            self.batch_size.observe(timing.posts)
            self.stages["queue"].observe(timing.waited)

    def count(self, verdicts: Sequence[Verdict]) -> None:
        for labels, count in collections.Counter((v.decision, v.decided_by) for v in verdicts).items():
            self.verdicts.labels(*labels).inc(count)
        for verdict in verdicts:
            if verdict.score is not None:
                self.score.observe(verdict.score)
            if verdict.degraded:
                self.degraded_verdicts.inc()
                for code in verdict.degraded:
                    self.degraded.labels(code).inc()
