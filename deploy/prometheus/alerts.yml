# Scrape live workers as the job `veristream`, and shadow workers as another.
groups:
  - name: veristream
    rules:
      - record: veristream:verdicts:rate10m
        expr: sum(rate(veristream_verdicts_total{job="veristream", decided_by!="moderator"}[10m]))
      - record: veristream:flagged:rate10m
        expr: sum(rate(veristream_verdicts_total{job="veristream", decided_by!="moderator", decision="flag"}[10m]))

      - alert: VeristreamNoWorker
        expr: absent(veristream_ready{job="veristream"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: No worker is ready. Posts wait in Kafka.}

      - alert: VeristreamStalled
        # A worker ends itself after two minutes of this, so the window spans its restarts.
        expr: max_over_time(veristream_stalled_seconds{job="veristream"}[5m]) > 60
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} had work and made no progress for a minute."}

      - alert: VeristreamLagging
        expr: >-
          sum(veristream_lag{job="veristream"}) > 100
          and sum(veristream_lag{job="veristream"}) > 60 * veristream:verdicts:rate10m
        for: 10m
        labels: {severity: warning}
        annotations: {summary: More than a minute of work is waiting.}

      - alert: VeristreamInputGap
        # Not increase(): a gap is often found at start-up, before the first scrape.
        expr: >-
          veristream_input_gaps_total{job="veristream"} > 0
          unless veristream_input_gaps_total{job="veristream"} == veristream_input_gaps_total offset 1h
        labels: {severity: critical}
        annotations: {summary: "Posts left Kafka unread ({{ $labels.cause }})."}

      - alert: VeristreamFlaggedJump
        expr: >-
          veristream:flagged:rate10m / veristream:verdicts:rate10m
            > 3 * avg_over_time(veristream:flagged:rate10m[1d] offset 1h)
                / avg_over_time(veristream:verdicts:rate10m[1d] offset 1h)
          and veristream:flagged:rate10m * 600 > 20
        for: 10m
        labels: {severity: warning}
        annotations: {summary: The share of flagged posts is over three times that of the last day.}

      - alert: VeristreamDegraded
        expr: >-
          sum(rate(veristream_degraded_verdicts_total{job="veristream"}[10m])) / veristream:verdicts:rate10m > 0.1
          and veristream:verdicts:rate10m * 600 > 100
        for: 10m
        labels: {severity: warning}
        annotations: {summary: Over a tenth of the verdicts are degraded.}

      - alert: VeristreamDeadLetters
        expr: >-
          sum(rate(veristream_dead_letters_total{job="veristream"}[10m]))
            > clamp_min(0.01 * veristream:verdicts:rate10m, 10 / 600)
        for: 10m
        labels: {severity: warning}
        annotations: {summary: Over one message in a hundred becomes a dead letter.}

      - alert: VeristreamRedisDown
        expr: min(veristream_redis_up{job="veristream"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: A worker cannot use Redis.}

      - alert: VeristreamFeedbackStuck
        expr: sum(increase(veristream_feedback_failures_total{job="veristream"}[5m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: Moderators' labels are not being applied.}

      - alert: VeristreamRegistryDown
        expr: max(veristream_awaiting_schema{job="veristream"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: Posts wait for the Schema Registry.}
