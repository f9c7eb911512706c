"""Benchmarks of roomd beside llama-server. They need only the standard library."""
