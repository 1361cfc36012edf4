# For `promtool test rules`.
rule_files: [../../../../deploy/chart/alerts.yaml]
tests:
  - name: a healthy leader, its standby and a shadow raise nothing, nor does a new pool that is being filled
    interval: 1m
    input_series:
      - {series: 'poolkeeper_leader{job="p", pod="a"}', values: 1x60}
      - {series: 'poolkeeper_leader{job="p", pod="b"}', values: 0x60}
      - {series: 'poolkeeper_leader{job="shadow"}', values: 0x60}
      - {series: 'poolkeeper_shadow{job="shadow"}', values: 1x60}
      - {series: 'poolkeeper_shadow_differences{job="shadow", kind="own_tags"}', values: 1x60}
      - {series: 'poolkeeper_unfinished_services{job="p"}', values: 1x10 0x50}
      - {series: 'poolkeeper_pool_members{job="p", load_balancer="lb", pool="own"}', values: 0x3 2x57}
      - {series: 'poolkeeper_last_read_age_seconds{job="p"}', values: 600x60}
      - {series: 'poolkeeper_watch_failures_total{job="p", resource="nodes"}', values: 0 3x59}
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
      - {series: 'poolkeeper_pool_members{job="p", load_balancer="lb", pool="all"}', values: 0x60}
      - {series: 'poolkeeper_policy_frozen{job="p", policy="drain"}', values: 1x60}
      - {series: 'poolkeeper_policies_not_loaded{job="p"}', values: 1x60}
      - {series: 'poolkeeper_held_changes{job="p"}', values: 4x60}
      - {series: 'poolkeeper_arm_throttled_total{job="p", quota="writes"}', values: 0+1x60}
      - {series: 'poolkeeper_failing_reads{job="p"}', values: 1x60}
      - {series: 'poolkeeper_last_read_age_seconds{job="p"}', values: 0+60x60}
      - {series: 'poolkeeper_watch_failures_total{job="p", resource="nodes"}', values: 0+12x60}
      - {series: 'poolkeeper_waiting_nodes{job="p"}', values: 1x60}
      - {series: 'poolkeeper_paused{job="p"}', values: 1x60}
      - {series: 'poolkeeper_paused_services{job="p"}', values: 1x60}
      - {series: 'poolkeeper_shadow_differences{job="p", kind="azure"}', values: 1x60}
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
          - {labels: '{alertname="PoolkeeperReadsFailing"}', value: 1}
          - {labels: '{alertname="PoolkeeperAzureUnreachable"}', value: 1}
          - {labels: '{alertname="PoolkeeperWatchFailing"}', value: 1}
          - {labels: '{alertname="PoolkeeperNodesWaiting"}', value: 1}
          - {labels: '{alertname="PoolkeeperPaused"}', value: 1}
          - {labels: '{alertname="PoolkeeperServicesPaused"}', value: 1}
          - {labels: '{alertname="PoolkeeperShadowDiffers"}', value: 1}
