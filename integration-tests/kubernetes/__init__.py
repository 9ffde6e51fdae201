"""Tests of the Helm chart: rendered, and installed on the cluster that KUBE_CONTEXT names."""
