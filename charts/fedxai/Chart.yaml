apiVersion: v2
name: fedxai
description: Federated, private, readable regression - an aggregator, clients, or both
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.29.0-0"
