pools:
  scratch-databases:
    min_idle: 3
    max_size: 3
    # A job that dies leaves its database dirty.
    cleaning: true
    max_lifetime: 12h
