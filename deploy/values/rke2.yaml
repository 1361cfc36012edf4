# For RKE2, with `cloud-provider-name: external` in its config.yaml. Also set clusterName and image.repository.

# The Secret that Rancher's guide to Azure creates.
cloudConfig:
  secretName: azure-cloud-config

# kube-controller-manager assigns podCIDRs, and the default CNI has an overlay.
controllers:
  podCIDRs: false
  routes: false
