"""The guarantees, checked on what the database stores, the servers say and the clients believe.

Nothing here imports the server. It knows the stored format and the protocol, and no more.
"""
