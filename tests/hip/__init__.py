"""roomd on the real GPU libraries, with a made-up GPU under them: `make test-hip`."""
