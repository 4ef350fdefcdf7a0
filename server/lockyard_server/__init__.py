"""The Lockyard server."""
