"""One module for each subcommand of tools/benchmark.py. Peers are imported only when they run."""
