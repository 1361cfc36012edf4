# Generated from host/src/cluster by `POOLKEEPER_UPDATE=1 cargo xtask test generated`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: poolpolicyparts.poolkeeper.io
spec:
  group: poolkeeper.io
  names:
    kind: PoolPolicyPart
    plural: poolpolicyparts
    singular: poolpolicypart
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A part of the component that a PoolPolicy last loaded, for when its source
          cannot be reached.
        properties:
          spec:
            description: Written by the controller.
            properties:
              data:
                description: In base64.
                type: string
            required:
            - data
            type: object
        required:
        - spec
        title: PoolPolicyPart
        type: object
    served: true
    storage: true
