# promtool test rules deploy/prometheus/alerts-test.yml
rule_files: [alerts.yml]

tests:
  - name: three healthy hours, then everything goes wrong
    interval: 1m
    input_series:
      - {series: 'veristream_ready{job="veristream"}', values: 1x180 0x40}
      - {series: 'veristream_redis_up{job="veristream"}', values: 1x180 0x40}
      - {series: 'veristream_awaiting_schema{job="veristream"}', values: 0x180 1x40}
      - {series: 'veristream_lag{job="veristream"}', values: 200x180 5000x40}
      - {series: 'veristream_stalled_seconds{job="veristream"}', values: 2x180 90x40}
      - {series: 'veristream_input_gaps_total{job="veristream", cause="expired"}', values: 0x180 1x40}
      - {series: 'veristream_degraded_verdicts_total{job="veristream"}', values: 0+10x180 1800+300x40}
      - {series: 'veristream_dead_letters_total{job="veristream"}', values: 0+1x180 180+50x40}
      - {series: 'veristream_verdicts_total{job="veristream", decision="allow"}', values: 0+600x221}
      - {series: 'veristream_verdicts_total{job="veristream", decision="flag"}', values: 0+10x180 1800+90x40}
      - {series: 'veristream_feedback_failures_total{job="veristream"}', values: 0x180 0+10x40}
      - {series: 'veristream_stalled_seconds{job="shadow"}', values: 90x221}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 175m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 215m
        exp_samples:
          - {labels: '{alertname="VeristreamNoWorker"}', value: 1}
          - {labels: '{alertname="VeristreamStalled"}', value: 1}
          - {labels: '{alertname="VeristreamLagging"}', value: 1}
          - {labels: '{alertname="VeristreamInputGap"}', value: 1}
          - {labels: '{alertname="VeristreamFlaggedJump"}', value: 1}
          - {labels: '{alertname="VeristreamDegraded"}', value: 1}
          - {labels: '{alertname="VeristreamDeadLetters"}', value: 1}
          - {labels: '{alertname="VeristreamRedisDown"}', value: 1}
          - {labels: '{alertname="VeristreamFeedbackStuck"}', value: 1}
          - {labels: '{alertname="VeristreamRegistryDown"}', value: 1}

  - name: a gap found before the first scrape alerts for an hour
    interval: 1m
    input_series:
      - {series: 'veristream_input_gaps_total{job="veristream"}', values: 1x100}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="VeristreamInputGap"})', eval_time: 5m, exp_samples: [{labels: "{}", value: 1}]}
      - {expr: 'ALERTS{alertname="VeristreamInputGap"}', eval_time: 90m, exp_samples: []}
