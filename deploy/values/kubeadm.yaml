# For kubeadm. Also set clusterName and image.repository.

# Put the file on each control-plane node, or name a Secret.
cloudConfig:
  hostPath: /etc/kubernetes/azure.json

controllers:
  # With `kubeadm init --pod-network-cidr`, kube-controller-manager assigns podCIDRs.
  podCIDRs: false
  # For a CNI without an overlay, turn this on and set clusterCIDRs.
  routes: false
