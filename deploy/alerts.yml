# Every decider reports the same figures of the store and the learner, so those are combined with max.
groups:
  - name: banditd
    rules:
      - alert: BanditdDown
        # Learners may be in the same job.
        expr: absent(up{job="banditd"} == 1 unless on (job, instance) banditd_deciding == 0)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No decider answers Prometheus.

      - alert: BanditdStoreDown
        expr: banditd_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach the store, or it is full, so it refuses rewards and logs no decision."

      - alert: BanditdDecisionsUnlogged
        expr: |
          sum by (bandit) (rate(banditd_unlogged_decisions_total[5m]))
            > 0.01 * sum by (bandit) (rate(banditd_decisions_total[5m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of the decisions of {{ $labels.bandit }} are not logged. The store is slow or full.

      - alert: BanditdDecisionsSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(banditd_request_seconds_bucket{route="/decide"}[5m]))) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of decisions take more than 50 ms. Add deciders, or check the store.

      - alert: BanditdRequestsRefused
        expr: sum by (code) (rate(banditd_errors_total[5m])) > 0.05 * scalar(sum(rate(banditd_request_seconds_count[5m])))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of requests are refused with {{ $labels.code }}.

      - alert: BanditdLearnerStopped
        expr: max by (bandit) (banditd_learner_stopped) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: An error has stopped the learning of {{ $labels.bandit }}. Its learner_error gives the cause.

      - alert: BanditdLearnerBehind
        expr: max by (bandit) (banditd_learner_lag_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The learner of {{ $labels.bandit }} is over a minute behind, or none runs.

      - alert: BanditdModelRolledBack
        expr: max by (bandit) (increase(banditd_model_rollbacks_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The model of {{ $labels.bandit }} became unsound and was undone. See the learner's log.

      - alert: BanditdRolloutStopped
        expr: max by (bandit) (banditd_rollout_stopped) == 1
        labels: {severity: critical}
        annotations:
          summary: A guardrail has stopped {{ $labels.bandit }}, which serves only baselines until it is resumed.

      - alert: BanditdGuardrailBreached
        expr: |
          max by (bandit, metric) (banditd_guardrail_breached) == 1
            unless on (bandit) max by (bandit) (banditd_rollout) == 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.bandit }} breaches its guardrail on {{ $labels.metric }}, and its policy still decides."

      - alert: BanditdRolloutRaised
        expr: max by (bandit) (banditd_rollout) > max by (bandit) (banditd_rollout offset 10m)
        labels: {severity: info}
        annotations:
          summary: The rollout of {{ $labels.bandit }} has risen to {{ $value }}.

      - alert: BanditdRewardsStopped
        # An hour ago it had enough rewards that half an hour without one is no accident.
        expr: |
          sum by (bandit) (increase(banditd_rewards_total[30m] offset 1h)) > 20
            and sum by (bandit) (increase(banditd_decisions_total[30m])) > 100
            unless sum by (bandit) (increase(banditd_rewards_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.bandit }} still decides, but has had no reward for half an hour."
