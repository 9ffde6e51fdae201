"""One module a benchmark. Each has `add_arguments(parser)` and `run(args)`."""
