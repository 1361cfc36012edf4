version: 1
cases:
  - name: new Services and nodes are balanced, and primary sets go to their own load balancer
    cloudConfig: &two
      loadBalancerBackendPoolConfigurationType: nodeIP
      multipleStandardLoadBalancerConfigurations:
        - {name: kubernetes, primaryVMSet: main}
        - {name: edge, primaryVMSet: edge}
    nodes: &nodes
      main: {vmSet: main}
      edge: {vmSet: edge}
      other: {vmSet: other, count: 2}
    services: {a: {ports: [80, 81, 82]}, b: {}, c: {}}
    expect:
      placement: {default/a: kubernetes, default/b: edge, default/c: edge}
      members: {kubernetes/kubernetes: [main, other-1], edge/kubernetes: [edge, other-2]}

  - name: after a restart nothing moves, however uneven it is
    cloudConfig: *two
    nodes: *nodes
    services: {a: {}, b: {}, c: {}, d: {}}
    pools:
      kubernetes/kubernetes: {members: [main], services: [default/d]}
      edge/kubernetes: {members: [edge, other-1, other-2], services: [default/a, default/b, default/c]}
    expect:
      placement: {default/a: edge, default/b: edge, default/c: edge, default/d: kubernetes}
      members: {kubernetes/kubernetes: [main], edge/kubernetes: [edge, other-1, other-2]}

  - name: a primary set serves elsewhere until its load balancer is needed
    cloudConfig: *two
    nodes: *nodes
    expect:
      members: {kubernetes/kubernetes: [main, edge, other-1, other-2]}

  - name: the annotation chooses, and its mistakes are refused
    cloudConfig: *two
    nodes: *nodes
    services:
      chosen: {annotations: {service.beta.kubernetes.io/azure-load-balancer-configurations: "gone, EDGE"}}
      unknown: {annotations: {service.beta.kubernetes.io/azure-load-balancer-configurations: gone}}
      pinned:
        annotations:
          service.beta.kubernetes.io/azure-load-balancer-configurations: edge
          service.beta.kubernetes.io/azure-pip-name: mine
    expect:
      placement: {default/chosen: edge, default/unknown: refused, default/pinned: refused}
      reasons: {default/unknown: kubernetes edge, default/pinned: cannot be combined}

  - name: new Services that pin one address go together
    cloudConfig: *two
    nodes: *nodes
    services:
      a: {annotations: &pin {service.beta.kubernetes.io/azure-pip-name: mine}}
      b: {ports: [81], annotations: *pin}
    expect:
      placement: {default/a: kubernetes, default/b: kubernetes}

  - name: a matching selector beats none, and a closed load balancer keeps only what it has
    cloudConfig:
      loadBalancerBackendPoolConfigurationType: nodeIP
      multipleStandardLoadBalancerConfigurations:
        - {name: kubernetes, primaryVMSet: main, allowServicePlacement: false}
        - name: edge
          primaryVMSet: edge
          serviceLabelSelector: {matchLabels: {tier: edge}}
          nodeSelector: {matchExpressions: [{key: fast, operator: Exists}]}
        - {name: shop, primaryVMSet: shop, serviceNamespaceSelector: {matchLabels: {team: shop}}}
    nodes:
      main: {vmSet: main, labels: {fast: ""}}
      shop: {vmSet: shop}
      fast: {vmSet: other, labels: {fast: ""}}
    namespaces: {store: {team: shop}}
    services: {old: {}, new: {}, gateway: {labels: {tier: edge}}, store/cart: {}}
    pools:
      kubernetes/kubernetes: {members: [main, fast], services: [default/old, default/gateway]}
    expect:
      placement: {default/old: kubernetes, default/new: refused, default/gateway: edge, store/cart: shop}
      members: {kubernetes/kubernetes: [main], edge/kubernetes: [fast], shop/kubernetes: [shop]}

  - name: a Local Service's pool follows its endpoints
    cloudConfig: *two
    nodes:
      was:
      is:
      excluded: {labels: {node.kubernetes.io/exclude-from-external-load-balancers: ""}}
    services:
      web: {local: true, endpoints: [is, excluded]}
      idle: {local: true}
    pools:
      kubernetes/default-web: {members: [was], services: [default/web]}
      kubernetes/default-idle: {members: [was], services: [default/idle]}
    expect:
      placement: {default/web: kubernetes/default-web}
      members: {kubernetes/default-web: [is], kubernetes/default-idle: [was]}
      held: []

  - name: a node whose machine is unread stays where it is, and one without a machine goes by its labels
    cloudConfig:
      loadBalancerBackendPoolConfigurationType: nodeIP
      multipleStandardLoadBalancerConfigurations:
        - {name: kubernetes, primaryVMSet: main}
        - {name: edge, primaryVMSet: edge, nodeSelector: {matchLabels: {tier: edge}}}
    nodes:
      main: {vmSet: main}
      edge: {vmSet: edge}
      unread: {machine: unread}
      unread-newcomer: {machine: unread}
      unread-excluded: {machine: unread, labels: {node.kubernetes.io/exclude-from-external-load-balancers: ""}}
      gone: {machine: none}
      foreign: {machine: foreign}
    services: {a: {}, b: {}}
    pools:
      kubernetes/kubernetes: {members: [main], services: [default/a]}
      edge/kubernetes: {members: [edge, unread, unread-excluded, gone], services: [default/b]}
    expect:
      members: {kubernetes/kubernetes: [main, gone, foreign], edge/kubernetes: [edge, unread]}
      reasons: {unread: has not been read}

  - name: with one load balancer in use, a node joins it without waiting for its machine
    cloudConfig: *two
    nodes:
      unread: {machine: unread}
    expect:
      members: {kubernetes/kubernetes: [unread]}
