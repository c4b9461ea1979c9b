"""The speed benchmark that scripts/bench/run starts. docs/performance.md gives the method."""
