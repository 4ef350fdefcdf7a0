"""The rules of locks and pools. No I/O and no clock: state and time are inputs."""
