# Made by `make alerts` from deploy/prometheus/alerts.yml.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: lockyard
spec:
  groups:
    - name: lockyard
      rules:
        - alert: LockyardPoolExhausted
          expr: |
            max by (job, pool) (lockyard_pool_available) == 0
            and (
              sum by (job, pool) (lockyard_pool_waiters) > 0
              or sum by (job, pool) (increase(lockyard_pool_checkouts_total{outcome="busy"}[2m])) > 0
            )
          for: 5m
          keep_firing_for: 5m
          labels:
            severity: warning
          annotations:
            summary: Pool {{ $labels.pool }} has nothing to lend, and callers wait or are refused.
            action: See who holds it with `lockyard pool show`; revoke a stuck holder or grow the pool.
            runbook: docs/monitoring.md#lockyardpoolexhausted

        # The histograms count a wait only when it ends, so they cannot show one that never does.
        - alert: LockyardLongLockWaits
          expr: |
            max by (job, group) (
              max_over_time(lockyard_lock_longest_wait_seconds{group!="leader/"}[1m])
            ) > 10
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: Callers keep waiting over 10 s for locks in group {{ $labels.group }}*.
            action: Find the lock with `lockyard top` and its holder with `lockyard show`.
            runbook: docs/monitoring.md#lockyardlonglockwaits

        - alert: LockyardLongPoolWaits
          expr: |
            max by (job, pool) (max_over_time(lockyard_pool_longest_wait_seconds[1m])) > 10
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: Callers keep waiting over 10 s for pool {{ $labels.pool }}.
            action: Compare what the first waiter wants with what is ready, in `lockyard pool show`.
            runbook: docs/monitoring.md#lockyardlongpoolwaits

        - alert: LockyardLeasesExpiring
          expr: |
            sum by (job) (increase(lockyard_lock_expiries_total[15m]))
            + sum by (job) (increase(lockyard_pool_expiries_total[15m])) > 2.5
          for: 1m
          labels:
            severity: warning
          annotations:
            summary: Three or more leases ran out without a release in 15 minutes.
            action: Find their owners with `lockyard history`; look for crashes, pauses or a short TTL.
            runbook: docs/monitoring.md#lockyardleasesexpiring

        - alert: LockyardResourcesQuarantined
          expr: |
            max by (job, pool) (lockyard_pool_resources{state="quarantined"}) > 0
          for: 5m
          keep_firing_for: 5m
          labels:
            severity: warning
          annotations:
            summary: Pool {{ $labels.pool }} has resources in quarantine.
            action: Read the reason in `lockyard pool show`, repair it, then `lockyard pool restore`.
            runbook: docs/monitoring.md#lockyardresourcesquarantined

        - alert: LockyardConnectionsLeaked
          expr: |
            increase(lockyard_db_connection_leaks_total[15m]) > 0
          labels:
            severity: warning
          annotations:
            summary: Server {{ $labels.instance }} has kept a database connection out for too long.
            action: Its log says where the connection was taken. Restart it if the connection stays out.
            runbook: docs/monitoring.md#lockyardconnectionsleaked

        - alert: LockyardDatabaseUnreachable
          expr: |
            count by (job) (lockyard_database_up == 0)
          for: 30s
          keep_firing_for: 1m
          labels:
            severity: critical
          annotations:
            summary: "{{ $value }} of the servers cannot use the database, so their callers' leases run out."
            action: Run `lockyard doctor` with the servers' settings. Restarting them does not help.
            runbook: docs/monitoring.md#lockyarddatabaseunreachable

        - alert: LockyardRequestsFailing
          expr: |
            (
              sum by (job) (rate(lockyard_lock_acquires_total{outcome="unavailable"}[2m]))
              + sum by (job) (rate(lockyard_pool_checkouts_total{outcome="unavailable"}[2m]))
            ) / (
              sum by (job) (rate(lockyard_lock_acquires_total[2m]))
              + sum by (job) (rate(lockyard_pool_checkouts_total[2m]))
            ) > 0.05
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: Over 5% of requests for a grant end as unavailable.
            action: Look for a full disk or a long transaction in the database, and run `lockyard doctor`.
            runbook: docs/monitoring.md#lockyardrequestsfailing

        - alert: LockyardServerDown
          expr: |
            up{job=~"lockyard.*"} == 0
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: Server {{ $labels.instance }} does not answer scrapes.
            action: Read the last line of its log, which names the cause if it refused to start.
            runbook: docs/monitoring.md#lockyardserverdown

        - alert: LockyardNoReporter
          expr: |
            max by (job) (lockyard_reporter) == 0 and max by (job) (lockyard_database_up) == 1
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: No server in this job exports the pools' state, so alerts on pools are blind.
            action: Scrape all the servers of this database under one job.
            runbook: docs/monitoring.md#lockyardnoreporter
