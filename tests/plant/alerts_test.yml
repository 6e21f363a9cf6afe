rule_files: [../../docker/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: each line has one fault from minute 60, except the healthy one and the one that always rejects a tenth
    interval: 1m
    input_series:
      - { series: 'flawline_parts_total{line="healthy",verdict="OK"}', values: 0+119x80 }
      - { series: 'flawline_parts_total{line="healthy",verdict="NOK"}', values: 0+1x80 }
      - { series: 'flawline_part_latency_seconds_count{line="healthy"}', values: 0+120x80 }
      - { series: 'flawline_parts_over_target_total{line="healthy"}', values: 0x62 1x17 }
      - { series: 'flawline_errors_total{line="healthy",cause="deadline"}', values: 0x66 1x13 }
      - { series: 'flawline_parts_total{line="tenth",verdict="OK"}', values: 0+108x80 }
      - { series: 'flawline_parts_total{line="tenth",verdict="NOK"}', values: 0+12x80 }
      - { series: 'flawline_part_latency_seconds_count{line="slow"}', values: 0+120x80 }
      - { series: 'flawline_parts_over_target_total{line="slow"}', values: 0x60 10+10x19 }
      - { series: 'flawline_parts_total{line="jump",verdict="OK"}', values: 0+100x80 }
      - { series: 'flawline_parts_total{line="jump",verdict="NOK"}', values: 0+1x60 80+20x19 }
      - { series: 'flawline_errors_total{line="dark",cause="implausible_scan"}', values: 0x60 5+5x19 }
      - { series: 'flawline_parts_total{line="silent",verdict="OK"}', values: 0+120x60 7200x19 }
      - { series: 'flawline_parts_total{line="moved",verdict="OK",instance="a"}', values: 0+120x60 }
      - { series: 'flawline_parts_total{line="moved",verdict="OK",instance="b"}', values: 0x60 120+120x19 }
      - { series: 'flawline_focus_sum{line="healthy"}', values: 0+110x80 }
      - { series: 'flawline_focus_count{line="healthy"}', values: 0+120x80 }
      - { series: 'flawline_focus_sum{line="soft"}', values: 0+120x60 7284+84x19 }
      - { series: 'flawline_focus_count{line="soft"}', values: 0+120x80 }
      - { series: flawline_journal_replaced_total, values: 0x60 1x19 }
      - { series: 'flawline_model_stale{model="roller"}', values: 0x60 1x19 }
      - { series: flawline_journal_failing, values: 0x60 1x19 }
      - { series: 'up{job="flawline",instance="a"}', values: 1x60 0x19 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 59m, exp_samples: [] }
      - expr: count by (alertname, line) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples:
          - { labels: '{alertname="FlawlineSlow",line="slow"}', value: 1 }
          - { labels: '{alertname="FlawlineRejectsJumped",line="jump"}', value: 1 }
          - { labels: '{alertname="FlawlineErrors",line="dark"}', value: 1 }
          - { labels: '{alertname="FlawlineLineSilent",line="silent"}', value: 1 }
          - { labels: '{alertname="FlawlineSwapFailed"}', value: 1 }
          - { labels: '{alertname="FlawlineJournalFailing"}', value: 1 }
          - { labels: '{alertname="FlawlineFocusDrift",line="soft"}', value: 1 }
          - { labels: '{alertname="FlawlineJournalReplaced"}', value: 1 }
          - { labels: '{alertname="FlawlineDown"}', value: 1 }
