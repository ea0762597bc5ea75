"""The benchmarks. The GPU kit carries this package too, so only the peers import more than the standard library."""
