groups:
  - name: poolkeeper
    rules:
      - alert: PoolkeeperNoLeader
        expr: (max by (job) (poolkeeper_leader) == 0 unless max by (job) (poolkeeper_shadow) == 1) or absent(poolkeeper_leader)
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
      - alert: PoolkeeperReadsFailing
        expr: max by (job) (poolkeeper_failing_reads) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A read of Azure keeps failing. The log has Azure's message.
      - alert: PoolkeeperAzureUnreachable
        expr: max by (job) (poolkeeper_last_read_age_seconds) > 900
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Azure answers no read. Check the credentials and the network; the log gives the cause.
      - alert: PoolkeeperWatchFailing
        expr: sum by (job, resource) (rate(poolkeeper_watch_failures_total[5m])) > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: The controller cannot watch {{ $labels.resource }}. Check its role and the API server.
      - alert: PoolkeeperNodesWaiting
        expr: max by (job) (poolkeeper_waiting_nodes) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Nodes wait to be initialised or for a podCIDR. Their Warning events give the cause.
      - alert: PoolkeeperPoolEmpty
        expr: max by (job, load_balancer, pool) (poolkeeper_pool_members) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.load_balancer }}/{{ $labels.pool }} serves a Service and has no member.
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
          summary: A PoolPolicy does not load. Its last good version, if it has one, stays in use.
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
          summary: The newest azure.json is not in force, and a restart would try it. The log gives the cause.
      - alert: PoolkeeperPaused
        expr: max by (job) (poolkeeper_paused) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: All writes are paused. To resume, delete Service kube-system/poolkeeper-pause.
      - alert: PoolkeeperServicesPaused
        expr: max by (job) (poolkeeper_paused_services) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Services have the annotation poolkeeper.io/paused, and do not follow their manifests.
      - alert: PoolkeeperShadowDiffers
        expr: max by (job, kind) (poolkeeper_shadow_differences{kind!="own_tags"}) > 0
        for: 10m
        labels: {severity: info}
        annotations:
          summary: In shadow mode, differences of kind {{ $labels.kind }} last. The log names each.
