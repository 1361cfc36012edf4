version: 1
cases:
  - name: a labelled node leaves
    nodes: &nodes
      worker:
      marked: {labels: {example.com/keep-out: "true"}}
      batch: {labels: {batch: ""}}
    expect:
      members: {kubernetes/kubernetes: [worker, batch]}
      reasons: {marked: example.com/keep-out}

  - name: the label can be chosen
    settings: {label: batch}
    nodes: *nodes
    expect:
      members: {kubernetes/kubernetes: [worker, marked]}

  - name: a misspelt key is refused
    settings: {lable: batch}
    expect: {error: unknown key `lable`}
