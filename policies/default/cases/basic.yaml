version: 1
cases:
  - name: each VM set has its own load balancer
    cloudConfig: &basic {loadBalancerSku: basic, primaryScaleSetName: front}
    nodes: &sets
      control: {machine: availability-set, vmSet: control, labels: {node-role.kubernetes.io/control-plane: ""}}
      front: {vmSet: front, count: 2}
      back: {vmSet: Back}
    services:
      web:
      jobs: {annotations: {service.beta.kubernetes.io/azure-load-balancer-mode: back}}
      named: {annotations: {service.beta.kubernetes.io/azure-load-balancer-mode: FRONT}}
      typo: {annotations: {service.beta.kubernetes.io/azure-load-balancer-mode: bakc}}
    expect:
      placement: {default/web: kubernetes, default/jobs: Back, default/named: kubernetes, default/typo: refused}
      members: {kubernetes/kubernetes: [front-1, front-2], Back/kubernetes: [back]}
      reasons: {default/typo: or front}

  - name: without a primary set the workers' is taken, although it is the smaller
    cloudConfig: &unconfigured {loadBalancerSku: basic, vmType: standard}
    nodes:
      control: {machine: availability-set, vmSet: a, count: 3, labels: {node-role.kubernetes.io/master: ""}}
      worker: {machine: availability-set, vmSet: b}
    expect:
      members: {kubernetes/kubernetes: [worker]}

  - name: without a primary set the one that is there stays, although another has outgrown it
    cloudConfig: *unconfigured
    nodes:
      big: {machine: availability-set, vmSet: a, count: 3}
      small: {machine: availability-set, vmSet: b}
    pools:
      kubernetes/kubernetes: {members: [small], services: [default/web]}
    expect:
      members: {kubernetes/kubernetes: [small]}
      held: []

  - name: a control-plane node in the load balancer's set is a member
    cloudConfig: *basic
    nodes:
      control: {vmSet: front, labels: {node-role.kubernetes.io/control-plane: ""}}
      worker: {vmSet: front}
    expect:
      members: {kubernetes/kubernetes: [control, worker]}

  - name: __auto__ stays put, else takes a set without a load balancer, else the fewest rules
    cloudConfig: *basic
    nodes: *sets
    services:
      old: {ports: [80, 81], annotations: &auto {service.beta.kubernetes.io/azure-load-balancer-mode: __auto__}}
      first: {ports: [80, 81, 82], annotations: *auto}
      second: {annotations: *auto}
    pools:
      kubernetes/kubernetes: {members: [front-1, front-2], services: [default/old]}
    expect:
      placement: {default/old: kubernetes, default/first: Back, default/second: kubernetes}

  - name: a full load balancer keeps its Services and takes no more
    cloudConfig: {loadBalancerSku: basic, primaryScaleSetName: front, maximumLoadBalancerRuleCount: 5}
    nodes: *sets
    services: {old: {}, new: {}}
    pools:
      kubernetes/kubernetes: {members: [front-1, front-2], services: [default/old], otherRules: 4}
    expect:
      placement: {default/old: kubernetes, default/new: refused}
      reasons: {default/new: maximumLoadBalancerRuleCount}

  - name: Standard ignores the mode annotation
    nodes: *sets
    services:
      jobs: {annotations: {service.beta.kubernetes.io/azure-load-balancer-mode: back}}
    expect:
      placement: {default/jobs: kubernetes}

  - name: a Service stays on its Basic load balancer after the cluster turns Standard
    nodes: *sets
    services: {jobs: {}}
    pools:
      Back/kubernetes: {sku: basic, members: [back], services: [default/jobs]}
    expect:
      placement: {default/jobs: Back}
      members: {Back/kubernetes: [back]}

  - name: a node whose machine is unread is not taken for one of another VM set
    cloudConfig: {loadBalancerSku: basic}
    nodes:
      known:
      unread: {machine: unread}
    expect:
      reasons: {unread: has not been read}
