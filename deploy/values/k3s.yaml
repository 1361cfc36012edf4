# For k3s. Start its servers with `--disable-cloud-controller --disable=servicelb`, and every node with
# `--kubelet-arg=cloud-provider=external`. Also set clusterName and image.repository.

# kubectl --namespace kube-system create secret generic azure-cloud-config --from-file=cloud-config=azure.json
cloudConfig:
  secretName: azure-cloud-config

# kube-controller-manager assigns podCIDRs, and flannel has an overlay.
controllers:
  podCIDRs: false
  routes: false
