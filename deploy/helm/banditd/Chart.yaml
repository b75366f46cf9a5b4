apiVersion: v2
name: banditd
description: A self-hosted contextual-bandit decision service, on a Redis of your own
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.21.0-0"
