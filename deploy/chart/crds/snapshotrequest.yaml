# Generated from host/src/cluster by `POOLKEEPER_UPDATE=1 cargo xtask test generated`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: snapshotrequests.poolkeeper.io
spec:
  group: poolkeeper.io
  names:
    kind: SnapshotRequest
    plural: snapshotrequests
    singular: snapshotrequest
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A question from the poolkeeper command to the running controller. It is deleted
          once it is answered.
        properties:
          spec:
            description: Which controller is asked.
            properties:
              loadBalancerClass:
                description: The class that it serves, if any.
                nullable: true
                type: string
            type: object
          status:
            description: Written by the controller.
            nullable: true
            properties:
              controller:
                description: The host of the controller that has taken the request.
                type: string
              error:
                description: Why there will be no answer.
                nullable: true
                type: string
              part:
                description: The part of the answer that was written last.
                nullable: true
                properties:
                  data:
                    description: In base64.
                    type: string
                  number:
                    description: From 1.
                    format: int32
                    type: integer
                  of:
                    description: How many parts the answer has.
                    format: int32
                    type: integer
                required:
                - data
                - number
                - of
                type: object
            required:
            - controller
            type: object
        required:
        - spec
        title: SnapshotRequest
        type: object
    served: true
    storage: true
    subresources:
      status: {}
