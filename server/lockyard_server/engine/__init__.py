"""Runs the core's rules against a store: batches, waiters, expiry and wake-ups.

Everything here runs on one event loop, and takes its time from that loop's clock.
"""
