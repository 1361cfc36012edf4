# For Cluster API Provider Azure (CAPZ). Also set image.repository, clusterName to the Cluster's name, and clusterCIDRs
# to its spec.clusterNetwork.pods.cidrBlocks.

# CAPZ writes this file on every node.
cloudConfig:
  hostPath: /etc/kubernetes/azure.json

# CAPZ's templates turn --allocate-node-cidrs off in kube-controller-manager, and leave podCIDRs and routes to the cloud
# controller manager.
controllers:
  podCIDRs: true
  routes: true
