# For `promtool test rules`. Each case looks at ALERTS as a whole, so it also shows that every other
# alert stays quiet. A sample is one minute.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 30s

tests:
  - name: a pool with waiters is exhausted, and stays so while the reporter changes
    interval: 1m
    input_series:
      - series: 'lockyard_pool_available{job="lockyard", instance="a", pool="db"}'
        values: 0x10 stale
      - series: 'lockyard_pool_available{job="lockyard", instance="b", pool="db"}'
        values: _x13 0x10 3x20
      - series: 'lockyard_pool_waiters{job="lockyard", instance="b", pool="db"}'
        values: 2x23 0x20
    promql_expr_test:
      - expr: &firing 'count without (alertstate, job, severity) (ALERTS{alertstate="firing"})'
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {value: 1, labels: '{alertname="LockyardPoolExhausted", pool="db"}'}
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - {value: 1, labels: '{alertname="LockyardPoolExhausted", pool="db"}'}
      - expr: *firing
        eval_time: 14m
        exp_samples:
          - {value: 1, labels: '{alertname="LockyardPoolExhausted", pool="db"}'}
      - {expr: *firing, eval_time: 31m, exp_samples: []}

  - name: a pool that refuses single tries is exhausted
    interval: 1m
    input_series:
      - series: 'lockyard_pool_available{job="lockyard", instance="a", pool="db"}'
        values: 0x20
      - series: 'lockyard_pool_checkouts_total{job="lockyard", instance="b", pool="db", outcome="busy"}'
        values: 0+3x20
    promql_expr_test:
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - {value: 1, labels: '{alertname="LockyardPoolExhausted", pool="db"}'}

  - name: a full pool that nobody wants, and a short rush, are fine
    interval: 1m
    input_series:
      - series: 'lockyard_pool_available{job="lockyard", instance="a", pool="full"}'
        values: 0x20
      - series: 'lockyard_pool_waiters{job="lockyard", instance="a", pool="full"}'
        values: 0x20
      - series: 'lockyard_pool_available{job="lockyard", instance="a", pool="rush"}'
        values: 0x3 1x16
      - series: 'lockyard_pool_waiters{job="lockyard", instance="a", pool="rush"}'
        values: 5x3 0x16
    promql_expr_test:
      - {expr: *firing, eval_time: 6m, exp_samples: []}
      - {expr: *firing, eval_time: 20m, exp_samples: []}

  - name: a queue that does not move has long waits; short ones and standby leaders are fine
    interval: 1m
    input_series:
      - series: 'lockyard_lock_longest_wait_seconds{job="lockyard", instance="a", group="reports/"}'
        values: 20+60x14 0x10
      - series: 'lockyard_lock_longest_wait_seconds{job="lockyard", instance="a", group="quick/"}'
        values: 9x25
      - series: 'lockyard_lock_longest_wait_seconds{job="lockyard", instance="a", group="leader/"}'
        values: 20+60x25
      - series: 'lockyard_pool_longest_wait_seconds{job="lockyard", instance="a", pool="phones"}'
        values: 20+60x14 0x10
      - series: 'lockyard_pool_longest_wait_seconds{job="lockyard", instance="a", pool="once"}'
        values: 20+60x5 0x19
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - {value: 1, labels: '{alertname="LockyardLongLockWaits", group="reports/"}'}
          - {value: 1, labels: '{alertname="LockyardLongPoolWaits", pool="phones"}'}
      - {expr: *firing, eval_time: 17m, exp_samples: []}

  - name: three expiries over all servers, locks and pools are too many, and two are not
    interval: 1m
    input_series:
      - series: 'lockyard_lock_expiries_total{job="lockyard", instance="a", group=""}'
        values: 0x19 1x30
      - series: 'lockyard_lock_expiries_total{job="lockyard", instance="b", group=""}'
        values: 0x19 1x30
      - series: 'lockyard_pool_expiries_total{job="lockyard", instance="b", pool="db"}'
        values: 0x24 1x25
    promql_expr_test:
      - {expr: *firing, eval_time: 24m, exp_samples: []}
      - expr: *firing
        eval_time: 27m
        exp_samples:
          - {value: 1, labels: '{alertname="LockyardLeasesExpiring"}'}
      - {expr: *firing, eval_time: 40m, exp_samples: []}

  - name: a restart is not taken for expiries or leaks
    interval: 1m
    input_series:
      - series: 'lockyard_lock_expiries_total{job="lockyard", instance="a", group=""}'
        values: 40x10 0x10
      - series: 'lockyard_pool_expiries_total{job="lockyard", instance="a", pool=""}'
        values: 40x10 0x10
      - series: 'lockyard_db_connection_leaks_total{job="lockyard", instance="a"}'
        values: 2x10 0x10
    promql_expr_test:
      - {expr: *firing, eval_time: 13m, exp_samples: []}

  - name: a quarantine gives one alert, with two reporters or none
    interval: 1m
    input_series:
      - series: 'lockyard_pool_resources{job="lockyard", instance="a", pool="phones", state="quarantined"}'
        values: 0 1x10 stale
      - series: 'lockyard_pool_resources{job="lockyard", instance="b", pool="phones", state="quarantined"}'
        values: _x11 1 stale _ 1x5 0x10
      - series: 'lockyard_pool_resources{job="lockyard", instance="a", pool="other", state="dirty"}'
        values: 4x30
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - {value: 1, labels: '{alertname="LockyardResourcesQuarantined", pool="phones"}'}
      - expr: *firing
        eval_time: 13m
        exp_samples:
          - {value: 1, labels: '{alertname="LockyardResourcesQuarantined", pool="phones"}'}
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {value: 1, labels: '{alertname="LockyardResourcesQuarantined", pool="phones"}'}
      - {expr: *firing, eval_time: 27m, exp_samples: []}

  - name: a leak names its server
    interval: 1m
    input_series:
      - series: 'lockyard_db_connection_leaks_total{job="lockyard", instance="a"}'
        values: 0x4 1x20
      - series: 'lockyard_db_connection_leaks_total{job="lockyard", instance="b"}'
        values: 0x25
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {value: 1, labels: '{alertname="LockyardConnectionsLeaked", instance="a"}'}
      - {expr: *firing, eval_time: 22m, exp_samples: []}

  - name: an outage gives one alert for all servers, and is not taken for a missing reporter
    interval: 1m
    input_series:
      - series: 'lockyard_database_up{job="lockyard", instance="a"}'
        values: 1x2 0x14 1x10
      - series: 'lockyard_database_up{job="lockyard", instance="b"}'
        values: 1x2 0x14 1x10
      - series: 'lockyard_reporter{job="lockyard", instance="a"}'
        values: 1x2 0x14 1x10
    promql_expr_test:
      - {expr: *firing, eval_time: 2m, exp_samples: []}
      - {expr: *firing, eval_time: 3m, exp_samples: []}
      - expr: *firing
        eval_time: 4m
        exp_samples:
          - {value: 1, labels: '{alertname="LockyardDatabaseUnreachable"}'}
      - expr: *firing
        eval_time: 17m
        exp_samples:
          - {value: 1, labels: '{alertname="LockyardDatabaseUnreachable"}'}
      - {expr: *firing, eval_time: 21m, exp_samples: []}

  - name: requests fail above 5%, and busy ones do not count
    interval: 1m
    input_series:
      - series: 'lockyard_lock_acquires_total{job="lockyard", instance="a", outcome="granted"}'
        values: 0+100x30
      - series: 'lockyard_lock_acquires_total{job="lockyard", instance="a", outcome="busy"}'
        values: 0+100x30
      - series: 'lockyard_lock_acquires_total{job="lockyard", instance="a", outcome="unavailable"}'
        values: 0+5x10 100+50x19
      - series: 'lockyard_pool_checkouts_total{job="lockyard", instance="a", outcome="unavailable"}'
        values: 0x30
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: []}
      - expr: *firing
        eval_time: 18m
        exp_samples:
          - {value: 1, labels: '{alertname="LockyardRequestsFailing"}'}

  - name: a server is down after five minutes, and other jobs do not count
    interval: 1m
    input_series:
      - series: 'up{job="lockyard", instance="a"}'
        values: 1 0x10
      - series: 'up{job="lockyard", instance="b"}'
        values: 1 0x2 1x7
      - series: 'up{job="other", instance="c"}'
        values: 0x11
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: []}
      - expr: *firing
        eval_time: 7m
        exp_samples:
          - {value: 1, labels: '{alertname="LockyardServerDown", instance="a"}'}

  - name: a job without a reporter is blind
    interval: 1m
    input_series:
      - series: 'lockyard_reporter{job="lockyard", instance="a"}'
        values: 1x14 0x15
      - series: 'lockyard_reporter{job="lockyard", instance="b"}'
        values: 0x30
      - series: 'lockyard_database_up{job="lockyard", instance="a"}'
        values: 1x30
    promql_expr_test:
      - {expr: *firing, eval_time: 14m, exp_samples: []}
      - {expr: *firing, eval_time: 24m, exp_samples: []}
      - expr: *firing
        eval_time: 26m
        exp_samples:
          - {value: 1, labels: '{alertname="LockyardNoReporter"}'}
