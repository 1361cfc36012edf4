groups:
  - name: poolkeeper
    rules:
      - alert: PoolkeeperNoLeader
        expr: max by (job) (poolkeeper_leader) == 0 or absent(poolkeeper_leader)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica is running the controllers. Check the pods, and who holds the Lease.
      - alert: PoolkeeperServicesUnfinished
        expr: max by (job) (poolkeeper_unfinished_services) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Azure does not match every Service. The Services' Warning events give the cause.
      - alert: PoolkeeperWritesFailing
        expr: max by (job) (poolkeeper_failing_resources) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Writes to an Azure resource keep failing. Warning events carry Azure's message.
      - alert: PoolkeeperPoolEmpty
        expr: >-
          max by (job, load_balancer, pool) (poolkeeper_pool_members) == 0
          and max by (job, load_balancer, pool) (max_over_time(poolkeeper_pool_members[1h])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.load_balancer }}/{{ $labels.pool }} has lost all its members.
      - alert: PoolkeeperPolicyFailing
        expr: max by (job, policy) (poolkeeper_policy_frozen) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Policy {{ $labels.policy }} cannot run, so pool membership is frozen. See its status.
      - alert: PoolkeeperPolicyNotLoaded
        expr: max by (job) (poolkeeper_policies_not_loaded) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A PoolPolicy does not load. If it is enforced, the next restart will freeze pool membership.
      - alert: PoolkeeperChangesHeld
        expr: max by (job) (poolkeeper_held_changes) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A guard rail is holding changes back. `poolkeeper plan` lists them.
      - alert: PoolkeeperThrottled
        expr: sum by (job, quota) (rate(poolkeeper_arm_throttled_total[5m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: Azure keeps refusing requests for lack of {{ $labels.quota }} quota.
      - alert: PoolkeeperConfigRefused
        expr: max by (job) (poolkeeper_config_stale) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The newest azure.json is invalid, and the next restart will fail. The log gives the cause.
