"""What the suites share: processes, the slow store, measuring and reporting."""
