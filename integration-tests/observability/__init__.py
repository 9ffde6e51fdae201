"""Tests of metrics, alerts, logs, traces and the status page."""
