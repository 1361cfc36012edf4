# One of each kind of machine. The demo runs on this fleet.
version: 1
machines:
  - { name: control, kind: availabilitySet, count: 1, controlPlane: true }
  - { name: web, kind: scaleSet, count: 2, zones: ["1", "2"] }
  - { name: batch, kind: flexibleScaleSet, count: 1, spot: true }
  - { name: db, kind: availabilitySet, count: 1 }
  - name: gpu
    kind: standalone
    count: 1
    labels:
      node.kubernetes.io/exclude-from-external-load-balancers: "true"
