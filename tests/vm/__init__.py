"""The tests of `make test-vm`."""
