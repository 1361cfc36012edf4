# For `promtool test rules`.
rule_files: [../../../../deploy/chart/alerts.yaml]
tests:
  - name: a healthy leader and its standby raise nothing, nor does a pool that was always empty
    interval: 1m
    input_series:
      - {series: 'poolkeeper_leader{job="p", pod="a"}', values: 1x60}
      - {series: 'poolkeeper_leader{job="p", pod="b"}', values: 0x60}
      - {series: 'poolkeeper_unfinished_services{job="p"}', values: 1x10 0x50}
      - {series: 'poolkeeper_pool_members{job="p", load_balancer="lb", pool="own"}', values: 0x60}
      - {series: 'poolkeeper_arm_throttled_total{job="p", quota="writes"}', values: 0 1 2x58}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 35m, exp_samples: []}

  - name: no metrics at all means no leader
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="PoolkeeperNoLeader"}', value: 1}]

  - name: each lasting fault raises its alert
    interval: 1m
    input_series:
      - {series: 'poolkeeper_leader{job="p"}', values: 0x60}
      - {series: 'poolkeeper_unfinished_services{job="p"}', values: 1x60}
      - {series: 'poolkeeper_failing_resources{job="p"}', values: 1x60}
      - {series: 'poolkeeper_pool_members{job="p", load_balancer="lb", pool="all"}', values: 3x5 0x55}
      - {series: 'poolkeeper_policy_frozen{job="p", policy="drain"}', values: 1x60}
      - {series: 'poolkeeper_policies_not_loaded{job="p"}', values: 1x60}
      - {series: 'poolkeeper_held_changes{job="p"}', values: 4x60}
      - {series: 'poolkeeper_arm_throttled_total{job="p", quota="writes"}', values: 0+1x60}
      - {series: 'poolkeeper_config_stale{job="p"}', values: 1x60}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="PoolkeeperNoLeader"}', value: 1}
          - {labels: '{alertname="PoolkeeperServicesUnfinished"}', value: 1}
          - {labels: '{alertname="PoolkeeperWritesFailing"}', value: 1}
          - {labels: '{alertname="PoolkeeperPoolEmpty"}', value: 1}
          - {labels: '{alertname="PoolkeeperPolicyFailing"}', value: 1}
          - {labels: '{alertname="PoolkeeperPolicyNotLoaded"}', value: 1}
          - {labels: '{alertname="PoolkeeperChangesHeld"}', value: 1}
          - {labels: '{alertname="PoolkeeperThrottled"}', value: 1}
          - {labels: '{alertname="PoolkeeperConfigRefused"}', value: 1}
