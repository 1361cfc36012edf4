version: 1
cases:
  - name: keeps labelled nodes out of the pool
    nodes:
      web-1: {}
      web-2: {}
      batch-1:
        labels: { example.com/keep-out: "true" }
    services:
      shop/web: {}
    expect:
      members:
        kubernetes/kubernetes: [web-1, web-2]
      placement:
        shop/web: kubernetes/kubernetes
      reasons:
        batch-1: example.com/keep-out
