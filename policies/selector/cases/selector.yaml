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

  - name: no guard rail admits the nodes that it keeps out, though they are the majority
    settings: {nodes: "!spot"}
    nodes: {steady: {count: 2}, spot: {count: 6, labels: {spot: "yes"}}}
    pools:
      kubernetes/kubernetes: {members: [steady-1], services: [default/web]}
    expect:
      members: {kubernetes/kubernetes: [steady-1, steady-2]}
      held: []

  - name: a pool that is below half loses no member without the allowance, and gains none that is kept out
    settings: {nodes: "!spot"}
    nodes: {steady: {}, spot: {count: 3, labels: {spot: "yes"}}}
    pools:
      kubernetes/kubernetes: {members: [steady, spot-1], services: [default/web]}
    expect:
      members: {kubernetes/kubernetes: [steady, spot-1]}
      held: [spot-1]
      reasons: {spot-1: excludeMajority}

  - name: a Service's own selector narrows the admin's
    settings: {nodes: "!gpu"}
    nodes: &gpus
      edge: {labels: {tier: edge}}
      gpu: {labels: {tier: edge, gpu: "yes"}}
      plain:
    services: &picky
      web:
      shop/picky: {annotations: {poolkeeper.io/node-selector: tier=edge}}
    expect:
      members: {kubernetes/kubernetes: [edge, plain], kubernetes/kubernetes.pool.nodes-4779df6e0635b751: [edge]}

  - name: an admin can leave dedicated pools out by their kind
    settings: {nodes: "!gpu", pools: {kinds: [shared]}}
    nodes: *gpus
    services: *picky
    expect:
      members: {kubernetes/kubernetes: [edge, plain], kubernetes/kubernetes.pool.nodes-4779df6e0635b751: [edge, gpu]}

  - name: pools can be chosen by name and namespace
    settings: {nodes: "!gpu", pools: {names: [nodes-4779df6e0635b751], namespaces: [shop], namespaceLabels: team=a}}
    nodes: *gpus
    services: *picky
    namespaces: {shop: {team: a}}
    expect:
      members: {kubernetes/kubernetes: [edge, gpu, plain], kubernetes/kubernetes.pool.nodes-4779df6e0635b751: [edge]}

  - name: with the allowance it empties a pool, which closes the pool's Service
    settings: {nodes: cleared}
    allow: {excludeMajority: true, emptyPool: true}
    nodes: *gpus
    pools:
      kubernetes/kubernetes: {members: [edge], services: [default/web]}
    expect:
      members: {kubernetes/kubernetes: []}
      placement: {web: closed}
      reasons: {web: do not match cleared}

  - name: with the allowance a Local Service is closed once no node with its pods may be a member
    settings: {nodes: "!gpu"}
    allow: {emptyPool: true}
    nodes: *gpus
    services: {web: {}, local: {local: true, endpoints: [gpu]}}
    pools:
      kubernetes/kubernetes: {members: [edge, gpu, plain], services: [web, local]}
    expect:
      members: {kubernetes/kubernetes: [edge, plain]}
      placement: {web: kubernetes, local: closed}

  - name: a Local Service is served throughout a move to its own pool and back
    settings: {nodes: "!pci", pools: {kinds: [shared]}}
    nodes: {general: {count: 2}, cards: {vmSet: cards}}
    services: {web: {}, pay: {local: true, endpoints: [cards]}}
    expect:
      alwaysServed: [web, pay]
    steps:
      - nodes: {cards: {labels: {pci: "true"}}}
        services: {pay: {annotations: {poolkeeper.io/node-selector: pci}}}
        expect:
          members: {kubernetes/kubernetes: [general-1, general-2]}
      - mode: monitor
        expect:
          placement: {pay: kubernetes/kubernetes}
          members: {kubernetes/kubernetes: [general-1, general-2, cards]}

  - name: a Service cannot leave an admin's named pool by a selector of its own
    after:
      - default
      - {builtin: rules, settings: {services: [{when: "true", then: place, pool: pci, because: cards}]}}
    nodes: *gpus
    services: *picky
    expect:
      placement: {shop/picky: kubernetes/kubernetes.pool.pci}
      warnings: {shop/picky: has no effect}
