version: 1
cases:
  - name: spot nodes serve nothing public
    settings:
      members: &spot
        - {when: '!pool.internal && node.machine.spot', then: leave, because: spot nodes serve nothing public}
    nodes: {steady: {count: 2}, spot: {spot: true, vmSet: spot}}
    services: {web: {}, api: {internal: true}}
    expect:
      members: {kubernetes/kubernetes: [steady-1, steady-2], kubernetes-internal/kubernetes: [steady-1, steady-2, spot]}
      reasons: {spot: spot nodes serve nothing public}
      warnings: {}
      askAgainIn: never

  - name: the first rule that matches decides, and only join overrides an earlier policy
    settings:
      members:
        - {when: 'node.name == "control"', then: join, because: it is wanted}
        - {when: 'member && node.cordoned || proposed == "leave"', then: keep, because: it is in maintenance}
        - {when: 'node.cordoned || node.taints.exists(t, t.key == "old")', then: leave, because: it is going}
    nodes:
      plain: {count: 3}
      control: {labels: {node-role.kubernetes.io/control-plane: ""}, cordoned: true}
      excluded: {labels: {node.kubernetes.io/exclude-from-external-load-balancers: ""}}
      in: {cordoned: true}
      out: {taints: ["old:NoSchedule"]}
    pools:
      kubernetes/kubernetes: {members: [plain-1, in, excluded], services: [web]}
    expect:
      members: {kubernetes/kubernetes: [plain-1, plain-2, plain-3, control, in]}

  - name: a missing label affects only its node, which stays as it is
    settings:
      members:
        - {when: 'node.labels["tier"] == "batch"', then: leave, because: batch}
    nodes:
      web: {count: 2, labels: {tier: web}}
      batch: {labels: {tier: batch}}
      in:
      out:
      excluded: {labels: {node.kubernetes.io/exclude-from-external-load-balancers: ""}}
    pools:
      kubernetes/kubernetes: {members: [web-1, batch, in, excluded], services: [web]}
    expect:
      members: {kubernetes/kubernetes: [web-1, web-2, in]}
      warnings: {in: 'write `"tier" in node.labels && ...`', out: "members[0]"}

  - name: a node without a machine is warned of, and one whose machine is unread is not
    settings: {members: *spot}
    cloudConfig: &by-address {loadBalancerBackendPoolConfigurationType: nodeIP}
    nodes: &machines {steady: {}, lost: {machine: none}, unread: {machine: unread}}
    expect:
      members: {kubernetes/kubernetes: [steady]}
      warnings: {lost: has(node.machine)}

  - name: has() does not take an unread machine for none
    settings:
      members:
        - {when: 'has(node.machine) && node.machine.spot', then: leave, because: spot}
    cloudConfig: *by-address
    nodes: *machines
    expect:
      members: {kubernetes/kubernetes: [steady, lost]}

  - name: a part that decides outweighs one that fails
    settings:
      members:
        - {when: 'node.labels.tier == "batch" && pool.internal', then: leave, because: batch}
    nodes: {plain: {}}
    expect:
      members: {kubernetes/kubernetes: [plain]}
      warnings: {}

  - name: labels can be counted, looped over and read with a default
    settings:
      members:
        - when: >-
            size(node.labels) > 1 || node.labels.exists(key, key.startsWith("no."))
            || node.labels[?"tier"].orValue("web").lowerAscii() != "web"
          then: leave
          because: odd
    nodes: {plain: {}, many: {labels: {a: b, c: d}}, prefixed: {labels: {no.entry: ""}}, batch: {labels: {tier: batch}}}
    expect:
      members: {kubernetes/kubernetes: [plain]}
      warnings: {}

  - name: a rule can relate a node to the pool's Services
    settings:
      members:
        - {when: '!pool.services.exists(s, node in s.endpointNodes)', then: leave, because: it has no pod}
    nodes: {busy: {}, idle: {}}
    services: {web: {endpoints: [busy]}}
    expect:
      members: {kubernetes/kubernetes: [busy]}

  - name: a rule that reads the time is asked again
    settings:
      members:
        - {when: 'cluster.now - node.createdAt < 120', then: keep, because: it is warming up}
    nodes: {old: {}, new: {age: 1m}}
    expect:
      members: {kubernetes/kubernetes: [old]}
      askAgainIn: 30s

  - name: rules see which endpoints are ready
    settings:
      members:
        - {when: '!pool.services.exists(s, node in s.readyEndpointNodes)', then: leave, because: it has no ready pod}
    nodes: {busy: {}, starting: {}}
    services: {web: {endpoints: [busy], unreadyEndpoints: [starting]}}
    expect:
      members: {kubernetes/kubernetes: [busy]}

  - name: down keeps a member in its pool, and an outsider out
    settings:
      members: [{when: node.cordoned, then: down, because: maintenance}]
    nodes:
      worker: {count: 3}
      member: {cordoned: true}
      outsider: {cordoned: true}
    pools:
      kubernetes/kubernetes: {members: [worker-1, worker-2, worker-3, member], services: [default/web]}
    expect:
      members: {kubernetes/kubernetes: [worker-1, worker-2, worker-3, member]}
      down: {kubernetes/kubernetes: [member]}
      draining: [member, outsider]
