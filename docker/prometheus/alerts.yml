groups:
  - name: flawline
    rules:
      - alert: FlawlineSlow
        expr: |
          sum by (line) (rate(flawline_parts_over_target_total[5m]))
            / sum by (line) (rate(flawline_part_latency_seconds_count[5m])) > 0.01
        for: 2m
        labels: { severity: warning }
        annotations: { summary: "Over 1 % of the parts on {{ $labels.line }} take longer than 153 ms." }

      - alert: FlawlineRejectsJumped
        # A line with no history is held against 5 % alone.
        expr: |
          (
            sum by (line) (rate(flawline_parts_total{verdict="NOK"}[5m]))
              / sum by (line) (rate(flawline_parts_total[5m]))
          ) > 0.05
          unless
          (
            sum by (line) (rate(flawline_parts_total{verdict="NOK"}[5m]))
              / sum by (line) (rate(flawline_parts_total[5m]))
          ) < 3 * (
            sum by (line) (rate(flawline_parts_total{verdict="NOK"}[6h] offset 15m))
              / sum by (line) (rate(flawline_parts_total[6h] offset 15m))
          )
        for: 2m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.line }} rejects over 5 % of its parts, and thrice its usual share." }

      - alert: FlawlineErrors
        expr: sum by (line, cause) (increase(flawline_errors_total[5m])) > 3
        labels: { severity: critical }
        annotations: { summary: "Parts on {{ $labels.line }} cannot be inspected: {{ $labels.cause }}." }

      - alert: FlawlineFocusDrift
        # Scans become ERRORs at about 0.65 or less, so this comes first.
        expr: |
          sum by (line, model) (rate(flawline_focus_sum[5m]))
            / sum by (line, model) (rate(flawline_focus_count[5m])) < 0.75
        for: 2m
        labels: { severity: warning }
        annotations: { summary: "The scans on {{ $labels.line }} are losing sharpness. Clean and focus the lens." }

      - alert: FlawlineLineSilent
        # Over all replicas, since a line may move from one to another.
        expr: |
          sum by (line) (increase(flawline_parts_total[1h])) > 0
            unless sum by (line) (increase(flawline_parts_total[2m])) > 0
        for: 1m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.line }} has stopped sending parts." }

      - alert: FlawlineSwapFailed
        expr: flawline_model_stale == 1
        labels: { severity: warning }
        annotations: { summary: "The new file for {{ $labels.model }} was refused, and the old model still serves." }

      - alert: FlawlineJournalFailing
        expr: flawline_journal_failing == 1
        for: 1m
        labels: { severity: warning }
        annotations: { summary: "The journal cannot be written. Check the disk." }

      - alert: FlawlineJournalReplaced
        expr: increase(flawline_journal_replaced_total[1h]) > 0
        labels: { severity: warning }
        annotations: { summary: "The journal's database was moved or deleted while the server ran. See its log." }

      - alert: FlawlineDown
        expr: up{job="flawline"} == 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} does not answer." }
