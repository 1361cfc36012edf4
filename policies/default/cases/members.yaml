version: 1
cases:
  - name: every kind of machine shares a Standard pool, ready or not
    nodes:
      uniform:
      flexible: {machine: flexible-scale-set, vmSet: flex}
      available: {machine: availability-set, vmSet: db}
      alone: {machine: standalone}
      unready: {ready: false}
      cordoned: {cordoned: true}
    expect:
      placement: {default/web: kubernetes/kubernetes}
      members: {kubernetes/kubernetes: [uniform, flexible, available, alone, unready, cordoned]}
      askAgainIn: never

  - name: labels take members out of a NIC-based pool
    nodes: &labelled
      worker:
      excluded: {labels: {node.kubernetes.io/exclude-from-external-load-balancers: ""}}
      excluded-false: {labels: {node.kubernetes.io/exclude-from-external-load-balancers: "false"}}
      unmanaged: {labels: {kubernetes.azure.com/managed: "false"}}
      other-group: {labels: {kubernetes.azure.com/resource-group: other}}
      own-group: {labels: {kubernetes.azure.com/resource-group: CLUSTER}}
    pools: &all-labelled
      kubernetes/kubernetes:
        members: [worker, excluded, excluded-false, unmanaged, other-group, own-group]
        services: [default/web]
    expect:
      members: {kubernetes/kubernetes: [worker, own-group]}
      reasons: {excluded: exclude-from-external-load-balancers, unmanaged: managed=false}

  - name: an IP-based pool takes nodes of other resource groups
    cloudConfig: &by-address {loadBalancerBackendPoolConfigurationType: nodeIP}
    nodes: *labelled
    pools: *all-labelled
    expect:
      members: {kubernetes/kubernetes: [worker, own-group, other-group]}

  - name: control-plane and departing nodes neither join nor leave a NIC-based pool
    nodes: &unwelcome
      worker:
      control-in: {labels: {node-role.kubernetes.io/control-plane: ""}}
      control-out: {labels: {node-role.kubernetes.io/control-plane: ""}}
      master: {labels: {node-role.kubernetes.io/master: ""}}
      old-master: {labels: {kubernetes.io/role: master}}
      deleting-in: {deleting: true}
      scaled-down: {taints: ["ToBeDeletedByClusterAutoscaler=1:NoSchedule"]}
    pools: &some-unwelcome
      kubernetes/kubernetes: {members: [worker, control-in, deleting-in], services: [default/web]}
    expect:
      members: {kubernetes/kubernetes: [worker, control-in, deleting-in]}
      reasons: {control-out: excludeMasterFromStandardLB}

  - name: control-plane and departing nodes leave an IP-based pool
    cloudConfig: *by-address
    nodes: *unwelcome
    pools: *some-unwelcome
    expect:
      members: {kubernetes/kubernetes: [worker]}

  - name: the control plane joins when the configuration says so
    cloudConfig: {excludeMasterFromStandardLB: false}
    nodes: *unwelcome
    expect:
      members: {kubernetes/kubernetes: [worker, control-in, control-out, master, old-master]}

  - name: a stopped instance stays as it is, but a stopped VM joins
    nodes:
      worker:
      stopped-out: {power: deallocated}
      stopped-in: {power: stopped, labels: {node.kubernetes.io/exclude-from-external-load-balancers: ""}}
      stopped-vm: {power: deallocated, machine: standalone}
    pools:
      kubernetes/kubernetes: {members: [worker, stopped-in], services: [default/web]}
    expect:
      members: {kubernetes/kubernetes: [worker, stopped-in, stopped-vm]}

  - name: it takes no settings
    settings: {strict: true}
    expect: {error: takes no settings}
