"""A seeded model of a GPU cluster, for the demo, the tests and the benchmarks."""
