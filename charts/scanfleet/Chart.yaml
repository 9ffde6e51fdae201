apiVersion: v2
name: scanfleet
description: Reads Iceberg and Delta Lake tables, with their deletes applied, as ordered Arrow streams
type: application
version: 0.1.0
appVersion: 0.1.0
# The image has no shell, so the preStop hook is Kubernetes' own sleep action.
kubeVersion: ">=1.30.0-0"
keywords: [iceberg, delta-lake, arrow-flight]
