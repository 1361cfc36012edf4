version: 1
cases:
  - name: a zone with one node is not crowded out
    settings: {max: 3}
    allow: &most {excludeMajority: true}
    nodes:
      a: {zone: "1", count: 4}
      b: {zone: "2"}
      c: {zone: "3"}
    pools:
      kubernetes/kubernetes: {members: [a-3], services: [default/web]}
    expect:
      members: {kubernetes/kubernetes: [a-3, b, c]}

  - name: members stay while the balance allows
    settings: {max: 3}
    allow: *most
    nodes: &even
      a: {zone: "1", count: 4}
      b: {zone: "2", count: 4}
    pools: &three
      kubernetes/kubernetes: {members: [a-2, b-1, b-4], services: [default/web]}
    expect:
      members: {kubernetes/kubernetes: [a-2, b-1, b-4]}

  - name: a new zone takes a place from the fullest one
    settings: {max: 2}
    allow: *most
    nodes:
      a: {zone: "1"}
      unready: {zone: "1", ready: false}
      b: {zone: "2"}
    pools:
      kubernetes/kubernetes: {members: [a, unready], services: [default/web]}
    expect:
      members: {kubernetes/kubernetes: [a, b]}

  - name: a new pool gets no more than the limit
    settings: {max: 5}
    nodes: *even
    expect:
      memberCount: {kubernetes/kubernetes: 5}

  - name: an unready node is better than none
    settings: {max: 2}
    nodes: {ready: {}, unready: {ready: false}}
    expect:
      members: {kubernetes/kubernetes: [ready, unready]}

  - name: a pool with Local traffic is not limited
    settings: {max: 3}
    allow: *most
    nodes: *even
    services: {web: {local: true}}
    expect:
      memberCount: {kubernetes/kubernetes: 8}
      reasons: {a-1: limitLocalTraffic}

  - name: unless the settings say so
    settings: {max: 3, limitLocalTraffic: true}
    allow: *most
    nodes: *even
    services: {web: {local: true}}
    pools: *three
    expect:
      members: {kubernetes/kubernetes: [a-2, b-1, b-4]}

  - name: the limit is required
    expect: {error: missing field `max`}

  - name: the limit cannot be zero
    settings: {max: 0}
    expect: {error: at least 1}

  - name: maxPerZone holds even if another zone has no node
    settings: {maxPerZone: 1}
    allow: *most
    nodes: {a: {count: 3, zone: "1"}, b: {count: 2, zone: "2"}}
    pools:
      kubernetes/kubernetes: {members: [a-2, b-1], services: [default/web]}
    expect:
      members: {kubernetes/kubernetes: [a-2, b-1]}
