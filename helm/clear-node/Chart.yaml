apiVersion: v2
name: clear-node
description: Runs `dra-driver clear-node` on every node, once the dra-driver chart is uninstalled
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.25.0-0"
