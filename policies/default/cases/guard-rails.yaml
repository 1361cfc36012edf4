version: 1
cases:
  - name: a NIC in another public load balancer joins only the internal one
    nodes: {free: {}, taken: {vmSet: control}}
    services: {web: {}, api: {internal: true}}
    pools:
      control/api-server: {members: [taken]}
    expect:
      members: {kubernetes/kubernetes: [free], kubernetes-internal/kubernetes: [free, taken]}
      held: [taken]

  - name: an IP-based pool does not mind other load balancers
    cloudConfig: {loadBalancerBackendPoolConfigurationType: nodeIP}
    nodes: {taken: {}}
    pools:
      control/api-server: {members: [taken]}
    expect:
      members: {kubernetes/kubernetes: [taken]}

  - name: Basic and Standard never meet on a NIC
    nodes: {free: {}, basic: {vmSet: old}}
    pools:
      old-internal/pool: {sku: basic, members: [basic]}
    expect:
      members: {kubernetes/kubernetes: [free]}
      held: [basic]

  - name: a Basic load balancer gets no second VM set
    cloudConfig: {loadBalancerSku: basic, primaryScaleSetName: new}
    nodes: {old: {vmSet: old}, new: {vmSet: new}}
    pools:
      kubernetes/kubernetes: {members: [old], services: [default/web]}
    expect:
      members: {kubernetes/kubernetes: [old]}
      held: [old, new]

  - name: a node without IPv6 joins only the IPv4 pool
    nodes: {both: {vmSet: dual, families: [IPv4, IPv6]}, single: {}}
    services: {web: {families: [IPv4, IPv6]}}
    expect:
      members: {kubernetes/kubernetes: [both, single], kubernetes/kubernetes-IPv6: [both]}
      held: [single]

  - name: a Service that would pass the load balancer's limit of rules is refused
    nodes: {worker: {}}
    services: {fits: {}, too-many: {}}
    pools:
      kubernetes/kubernetes: {members: [worker], otherRules: 1499}
    expect:
      placement: {default/fits: kubernetes, default/too-many: refused}
      reasons: {default/too-many: 1500 rules}

  - name: a Basic pool stops at 300 members
    cloudConfig: {loadBalancerSku: basic}
    nodes: {worker: {count: 301}}
    expect:
      memberCount: {kubernetes/kubernetes: 300}

  - name: the last member stays
    nodes:
      last: &excluded {labels: {node.kubernetes.io/exclude-from-external-load-balancers: ""}}
    pools: &only-last
      kubernetes/kubernetes: {members: [last], services: [default/web]}
    expect:
      members: {kubernetes/kubernetes: [last]}
      held: [last]

  - name: the last member stays until its replacement has joined
    nodes: {last: *excluded, next: {}}
    pools: *only-last
    expect:
      members: {kubernetes/kubernetes: [last, next]}
      held: [last]
