"""One file for each workload. Its `cases(setup)` yields the bench.case.Case objects to run."""
