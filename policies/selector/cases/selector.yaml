version: 1
cases:
  - name: only matching nodes are members
    settings: {nodes: "tier in (edge, web)"}
    nodes: &nodes
      edge: {labels: {tier: edge}}
      web: {labels: {tier: web}}
      batch: {labels: {tier: batch}}
      control: {labels: {tier: edge, node-role.kubernetes.io/control-plane: ""}}
    expect:
      members: {kubernetes/kubernetes: [edge, web]}
      reasons: {batch: do not match}

  - name: it can apply to some pools only
    settings: {nodes: {matchLabels: {tier: edge}}, pools: {internal: false}}
    allow: {excludeMajority: true}
    nodes: *nodes
    services: {web: {}, api: {internal: true}}
    expect:
      members: {kubernetes/kubernetes: [edge], kubernetes-internal/kubernetes: [edge, web, batch]}

  - name: without the allowance most nodes cannot be taken out
    settings: {nodes: tier=edge}
    nodes: *nodes
    pools:
      kubernetes/kubernetes: {members: [edge, web, batch], services: [default/web]}
    expect:
      members: {kubernetes/kubernetes: [edge, web, batch]}
      held: [web, batch]

  - name: control-plane nodes can join, even an IP-based pool, unless a label excludes them
    settings: {includeControlPlane: true}
    cloudConfig: {loadBalancerBackendPoolConfigurationType: nodeIP}
    nodes:
      worker:
      control: {labels: {node-role.kubernetes.io/control-plane: ""}}
      excluded:
        labels: {node-role.kubernetes.io/control-plane: "", node.kubernetes.io/exclude-from-external-load-balancers: ""}
    expect:
      members: {kubernetes/kubernetes: [worker, control]}

  - name: Services that name one selector share a pool of their own
    nodes: *nodes
    services:
      web:
      a: {annotations: {poolkeeper.io/node-selector: tier=edge}}
      b: {annotations: {poolkeeper.io/node-selector: "tier == edge"}}
      typo: {annotations: {poolkeeper.io/node-selector: "tier: edge"}}
    expect:
      placement:
        default/web: kubernetes/kubernetes
        default/a: kubernetes/kubernetes.pool.nodes-4779df6e0635b751
        default/b: kubernetes/kubernetes.pool.nodes-4779df6e0635b751
        default/typo: refused
      members:
        kubernetes/kubernetes: [edge, web, batch]
        kubernetes/kubernetes.pool.nodes-4779df6e0635b751: [edge]

  - name: a working Service does not move to a pool that no node matches
    nodes: *nodes
    services:
      web: {annotations: {poolkeeper.io/node-selector: tier=egde}}
    pools:
      kubernetes/kubernetes: {members: [edge, web, batch], services: [default/web]}
    expect:
      placement: {default/web: refused}
      reasons: {default/web: would have no member}
      members: {kubernetes/kubernetes: [edge, web, batch]}

  - name: nothing joins a dedicated pool that its Service is leaving
    settings: {dedicatedPools: false}
    nodes: *nodes
    services:
      web: {annotations: {poolkeeper.io/node-selector: tier=edge}}
    pools:
      kubernetes/kubernetes.pool.nodes-4779df6e0635b751: {members: [edge], services: [default/web]}
    expect:
      placement: {default/web: kubernetes/kubernetes}
      members: {kubernetes/kubernetes.pool.nodes-4779df6e0635b751: [edge]}

  - name: a misspelt key is refused
    settings: {pools: {intrenal: true}}
    expect: {error: unknown key `pools.intrenal`}

  - name: a key that narrows needs a value
    settings: {nodes: }
    expect: {error: "nodes: it has no value"}

  - name: an empty selector is refused
    settings: {nodes: ""}
    expect: {error: "write {} to match everything"}

  - name: a label's value that is not a string needs quotes
    settings: {nodes: {matchLabels: {version: 1.10}}}
    expect: {error: put it in quotes}

  - name: a Service's own pool gains no node while its selector does not parse
    cloudConfig:
      loadBalancerBackendPoolConfigurationType: nodeIP
      multipleStandardLoadBalancerConfigurations: [{name: kubernetes, primaryVMSet: nodes}]
    nodes: *nodes
    services:
      web: {local: true, endpoints: [edge, batch], annotations: {poolkeeper.io/node-selector: "tier: edge"}}
    pools:
      kubernetes/default-web: {members: [edge], services: [default/web]}
    expect:
      members: {kubernetes/default-web: [edge]}
