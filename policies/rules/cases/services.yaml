version: 1
cases:
  - name: each verdict, by the first rule that matches
    settings:
      services:
        - {when: '"quarantine" in service.labels', then: close, because: it is in quarantine}
        - {when: '!service.internal && size(service.sourceRanges) == 0', then: refuse, because: it needs an allow list}
        - {when: 'service.sourceRanges.exists(r, cidr(r).prefixLength() < 16)', then: warn, because: a range is wide}
    nodes: &nodes {worker: {}}
    services:
      bad: {labels: {quarantine: ""}}
      open:
      wide: {sourceRanges: [10.0.0.0/9, 10.128.0.0/9]}
      narrow: {sourceRanges: [203.0.113.0/24]}
      annotated: {annotations: {service.beta.kubernetes.io/azure-allowed-ip-ranges: 203.0.113.0/24}}
      api: {internal: true}
    expect:
      placement: {bad: closed, open: refused, wide: kubernetes, narrow: kubernetes, annotated: kubernetes, api: kubernetes-internal}
      reasons: {bad: quarantine, open: allow list}
      warnings: {wide: a range is wide}

  - name: rules see the other access settings
    settings:
      services:
        - {when: '!service.hasSecurityRules', then: refuse, because: unmanaged}
        - {when: '"Internet" in service.serviceTags && service.restricted', then: warn, because: tagged}
        - {when: service.deniesOtherSources, then: warn, because: denies}
    nodes: *nodes
    services:
      plain:
      unmanaged: {annotations: {service.beta.kubernetes.io/azure-disable-load-balancer-nsg-rule: "true"}}
      tagged: {annotations: {service.beta.kubernetes.io/azure-allowed-service-tags: Internet}}
      denies:
        sourceRanges: [203.0.113.0/24]
        annotations: {service.beta.kubernetes.io/azure-deny-all-except-load-balancer-source-ranges: "true"}
    expect:
      placement: {plain: kubernetes, unmanaged: refused}
      warnings: {tagged: tagged, denies: denies}

  - name: a rule that fails refuses only its Service
    settings:
      services:
        - {when: 'service.namespaceLabels["tier"] == "pci"', then: place, pool: pci, because: it handles cards}
    nodes: *nodes
    namespaces: {pay: {tier: pci}, shop: {tier: web}}
    services: {pay/api: {}, shop/web: {}, web: {}}
    expect:
      placement: {pay/api: kubernetes/kubernetes.pool.pci, shop/web: kubernetes/kubernetes, web: refused}
      reasons: {web: '"tier" in service.namespaceLabels'}

  - name: a Service can be sent to another load balancer
    settings:
      services:
        - {when: 'service.ports.exists(p, p.protocol == "UDP")', then: place, loadBalancer: games, because: UDP}
    cloudConfig: {loadBalancerBackendPoolConfigurationType: nodeIP}
    nodes: *nodes
    services: {web: {}, game: {ports: [7777/UDP]}}
    expect:
      placement: {web: kubernetes/kubernetes, game: games/kubernetes}

  - name: closing most Services is held, and they are refused
    settings: &most
      services:
        - {when: 'service.name != "c"', then: close, because: a mistake}
    nodes: *nodes
    services: &three {a: {}, b: {}, c: {}}
    pools: &serving
      kubernetes/kubernetes: {members: [worker], services: [a, b, c]}
    expect:
      placement: {a: refused, b: refused, c: kubernetes}
      reasons: {a: closeMajority}

  - name: with the allowance most Services close
    settings: *most
    allow: {closeMajority: true}
    nodes: *nodes
    services: *three
    pools: *serving
    expect:
      placement: {a: closed, b: closed, c: kubernetes}

  - name: two policies cannot together close what one may not, and a later one opens nothing
    after:
      - default
      - {builtin: rules, settings: {services: [{when: 'service.name == "a"', then: close, because: first}]}}
    settings:
      services:
        - {when: 'service.name == "a"', then: refuse, because: milder}
        - {when: 'service.name == "b"', then: close, because: second}
    nodes: *nodes
    services: *three
    pools: *serving
    expect:
      placement: {a: closed, b: refused, c: kubernetes}

  - name: rules for Services see nodes
    settings:
      services:
        - {when: '!nodes.exists(n, n.ready && service.name in n.labels)', then: warn, because: no node is ready for it}
    nodes: {one: {labels: {a: ""}}, two: {labels: {b: ""}, ready: false}}
    services: *three
    expect:
      warnings: {b: no node, c: no node}
