apiVersion: v2
name: poolkeeper
description: A Kubernetes cloud controller manager for Azure, with backend pool membership decided by Wasm policies
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [azure, cloud-controller-manager, load-balancer, wasm]
