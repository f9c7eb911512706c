"""The hardware gate. It needs only the standard library."""
