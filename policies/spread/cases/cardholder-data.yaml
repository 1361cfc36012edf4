# The example in docs/policies.md.
version: 1
cases:
  - name: cardholder data has nodes of its own, one in each zone, at every moment
    after:
      - default
      - builtin: rules
        allow: {emptyPool: true}
        settings:
          services:
            - when: service.namespaceLabels[?"tier"].orValue("") == "pci"
              then: place
              pool: pci
              because: it handles cardholder data
          members:
            - when: pool.name == "pci" && node.labels[?"pci"].orValue("") != "true"
              then: leave
              because: it is not cleared for cardholder data
            - when: pool.name != "pci" && node.labels[?"pci"].orValue("") == "true"
              then: leave
              because: it serves only cardholder data
            - when: >-
                !pool.internal && has(node.machine) && node.machine.spot && pool.candidates.filter(other,
                  has(other.machine) && !other.machine.spot
                  && (other.labels[?"pci"].orValue("") == "true") == (pool.name == "pci")).size() >= 3
              then: leave
              because: spot nodes serve nothing public
    settings: {maxPerZone: 1, pools: {names: [pci]}}
    namespaces: {pay: {tier: pci}}
    nodes:
      general: {count: 3}
      spot: {spot: true, vmSet: spot}
      one: {vmSet: cards, zone: "1", labels: {pci: "true"}}
      two: {vmSet: cards, zone: "2", labels: {pci: "true"}}
    services: {web: {}, pay/api: {}}
    expect:
      members: {kubernetes/kubernetes: [general-1, general-2, general-3], kubernetes/kubernetes.pool.pci: [one, two]}
      neverMember:
        kubernetes/kubernetes: [one, two, three]
        kubernetes/kubernetes.pool.pci: [general-1, general-2, general-3, spot, three]
      alwaysServed: [web]
    steps:
      - name: a second node in a zone stays out
        nodes: {three: {vmSet: cards, zone: "1", labels: {pci: "true"}}}
        expect:
          members: {kubernetes/kubernetes.pool.pci: [one, two]}
          alwaysServed: [pay/api]
      - name: with two other nodes left, the spot node joins
        delete: [general-3]
        expect:
          members: {kubernetes/kubernetes: [general-1, general-2, spot]}
      - name: with no cleared node, the Service closes
        delete: [one, two, three]
        expect:
          placement: {pay/api: closed}
      - name: it opens when there is one again
        nodes: {four: {vmSet: cards, zone: "3", labels: {pci: "true"}}}
        expect:
          members: {kubernetes/kubernetes.pool.pci: [four]}
          alwaysServed: [pay/api]
