//! Throw-away clusters for the tests, the demo and the benchmark.
