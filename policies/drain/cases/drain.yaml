version: 1
cases:
  - name: cordoned and departing nodes leave, and unready ones stay
    nodes: &nodes
      worker: {count: 5}
      cordoned: {cordoned: true}
      autoscaled: {taints: ["ToBeDeletedByClusterAutoscaler=1:NoSchedule"]}
      disrupted: {taints: ["karpenter.sh/disrupted:NoSchedule"]}
      evicted: {taints: ["cloudprovider.azure.microsoft.com/draining=spot-eviction:NoSchedule"]}
      unready: {ready: false, since: 1h}
    pools: &all
      kubernetes/kubernetes:
        members: [worker-1, cordoned, autoscaled, disrupted, evicted, unready]
        services: [default/web]
    expect:
      members: {kubernetes/kubernetes: [worker-1, worker-2, worker-3, worker-4, worker-5, unready]}
      reasons: {cordoned: cordoned, disrupted: karpenter.sh/disrupted}
      askAgainIn: never

  - name: the causes can be chosen
    settings: {cordoned: false, taints: ["karpenter.sh/disrupted:NoExecute", ToBeDeletedByClusterAutoscaler=1]}
    nodes: *nodes
    pools: *all
    expect:
      memberCount: {kubernetes/kubernetes: 9}
      reasons: {autoscaled: tainted}

  - name: an unready node leaves when its time is up, and a recovered one rejoins
    settings: {unreadyFor: 5m}
    nodes:
      steady:
      recovered: {since: 1s}
      brief: {ready: false, since: 1m}
      long: {ready: unknown, since: 5m}
      stopped: {ready: unknown, since: 1h, power: deallocated}
    pools:
      kubernetes/kubernetes: {members: [steady, brief, long, stopped], services: [default/web]}
    expect:
      members: {kubernetes/kubernetes: [steady, recovered, brief, stopped]}
      askAgainIn: 4m

  - name: a node keeps its way to the internet
    nodes: &one-cordoned {worker: {}, cordoned: {cordoned: true}}
    pools: &outbound
      kubernetes/kubernetes: {members: [worker, cordoned], services: [default/web], outbound: true}
    expect:
      members: {kubernetes/kubernetes: [worker, cordoned]}
      held: [cordoned]

  - name: unless the admin allows otherwise
    allow: {cutEgress: true}
    nodes: *one-cordoned
    pools: *outbound
    expect:
      members: {kubernetes/kubernetes: [worker]}

  - name: two policies cannot take out together what one may not
    after: [default, {builtin: selector, settings: {nodes: "!batch"}}]
    nodes:
      worker:
      batch: {labels: {batch: ""}}
      cordoned: {cordoned: true}
    pools:
      kubernetes/kubernetes: {members: [worker, cordoned], services: [default/web]}
    expect:
      members: {kubernetes/kubernetes: [worker, cordoned]}
      held: [cordoned]

  - name: a time needs its unit
    settings: {unreadyFor: "300"}
    expect: {error: such as 90s or 5m}

  - name: a taint's effect must exist
    settings: {taints: ["a=b:noschedule"]}
    expect: {error: NoSchedule}

  - name: a capital M is not taken for months
    settings: {unreadyFor: 5M}
    expect: {error: write m for minutes}

  - name: a load balancer's name may end in -internal
    settings: {pools: {loadBalancers: [kubernetes-internal]}}
    nodes:
      worker: {count: 2}
      cordoned: {cordoned: true}
    services: {web: {}, api: {internal: true}}
    expect:
      members:
        kubernetes/kubernetes: [worker-1, worker-2, cordoned]
        kubernetes-internal/kubernetes: [worker-1, worker-2]

  - name: by admin state a node stays a member, and keeps its way to the internet
    settings: {method: admin-state}
    nodes: *one-cordoned
    pools: *outbound
    expect:
      members: {kubernetes/kubernetes: [worker, cordoned]}
      down: {kubernetes/kubernetes: [cordoned]}
      draining: [cordoned]
      held: []

  - name: a node that is down joins no new pool
    settings: {method: admin-state}
    nodes: *one-cordoned
    expect:
      members: {kubernetes/kubernetes: [worker]}
      draining: [cordoned]

  - name: admin state cannot stop most of a pool either
    settings: {method: admin-state}
    nodes:
      worker:
      cordoned: {cordoned: true, count: 2}
    pools:
      kubernetes/kubernetes: {members: [worker, cordoned-1, cordoned-2], services: [default/web]}
    expect:
      down: {kubernetes/kubernetes: []}
      held: [cordoned-1, cordoned-2]

  - name: a condition drains a node
    settings: {conditions: [VMEventScheduled, KubeletHealthy=False]}
    nodes:
      worker: {count: 3, conditions: {VMEventScheduled: false, KubeletHealthy: true}}
      rebooting: {conditions: {VMEventScheduled: true}}
      sick: {conditions: {KubeletHealthy: false}}
    expect:
      members: {kubernetes/kubernetes: [worker-1, worker-2, worker-3]}
      draining: [rebooting, sick]

  - name: being Ready is no cause
    settings: {conditions: [Ready]}
    expect: {error: set unreadyFor}

  - name: a condition's status must exist
    settings: {conditions: [VMEventScheduled=yes]}
    expect: {error: True or False or Unknown}
