apiVersion: v2
name: evalrun
description: LLM evaluation as Kubernetes resources
type: application
version: 0.1.0
appVersion: 0.1.0
# Jobs need backoffLimitPerIndex, which is on by default from 1.29.
kubeVersion: ">=1.29.0-0"
