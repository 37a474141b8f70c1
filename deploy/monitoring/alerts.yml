groups:
  - name: papagan
    rules:
      - alert: PapaganDown
        expr: up{job="papagan"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} does not answer, or refuses Prometheus's key."

      - alert: PapaganNotReady
        expr: papagan_ready == 0
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has taken no requests for 15 minutes. Its /health says why."

      # The server exits when its model fails or a step hangs, so such faults show as restarts.
      - alert: PapaganRestarting
        expr: changes(process_start_time_seconds{job="papagan"}[30m]) >= 2
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} keeps restarting. The last line of each run's log has the cause."

      - alert: PapaganStalled
        expr: >-
          papagan_sequences_running + papagan_sequences_waiting > 0
          and rate(papagan_generated_tokens_total[2m]) + rate(papagan_prompt_tokens_total[2m]) == 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} holds requests but makes no progress."

      - alert: PapaganErrors
        expr: >-
          sum by (job, instance) (rate(papagan_http_requests_total{status=~"5.."}[5m]))
          / sum by (job, instance) (rate(papagan_http_requests_total[5m])) > 0.02
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Over 2 % of the requests to {{ $labels.instance }} fail."

      - alert: PapaganSlow
        expr: >-
          histogram_quantile(0.95,
          sum by (job, instance, le) (rate(papagan_time_to_first_token_seconds_bucket[5m]))) > 10
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "On {{ $labels.instance }}, one answer in twenty waits over 10 s for its first token."

      - alert: PapaganKeyRefused
        expr: >-
          sum by (job, instance, key) (rate(papagan_key_requests_total{status="429"}[5m]))
          / sum by (job, instance, key) (rate(papagan_key_requests_total[5m])) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Over 10 % of the requests of {{ $labels.key }} meet its limits or a full queue."
