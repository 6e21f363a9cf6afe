"""Starting real servers and gateways, and feeding them. The demo, the tests and the benchmarks share it."""
