groups:
  - name: tbe
    rules:
      - alert: TbeJobStalled
        expr: >
          max by (run) (changes(tbe_steps_total[5m]) and (tbe_steps_total > 0 or tbe_last_step)) == 0
          unless on (run) max_over_time(tbe_paused[5m]) == 1
          unless on (run) max_over_time(tbe_waiting_for_data[5m]) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.run }} has taken no step for ten minutes"
          action: >
            Run `tbe status` to see what each rank is doing. If it is a long evaluation or
            checkpoint, lengthen this rule. If it is reading, check the data's file system.

      - alert: TbeRankDown
        expr: up{job="tbe"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.run }}: {{ $labels.instance }} does not answer"
          action: >
            The run's events.jsonl names the cause. Start a job that has failed again with the same
            command, or delete its targets.json. If it runs, check monitoring.address and the firewall.

      - alert: TbeRestartLoop
        expr: increase(tbe_launcher_restarts_total[1h]) > 2.5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} keeps restarting"
          action: The run's events.jsonl names each cause. If it is one host, launch without it.

      # The rank that the others wait for is the one that waits least.
      - alert: TbeStraggler
        expr: >
          quantile by (run) (0.5, rate(tbe_peer_wait_seconds_total[5m]))
          - on (run) group_right
          bottomk by (run) (1, rate(tbe_peer_wait_seconds_total[5m])) > 0.15
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }}: rank {{ $labels.rank }} holds up the others"
          action: >
            Compare its phases with another rank's. If lookup and update are longer, split its
            busiest table with sharding = "row". If all are, look for another load on its host.

      - alert: TbeInputBound
        expr: rate(tbe_phase_seconds_sum{phase="input_wait"}[5m]) > 0.25
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >
            {{ $labels.run }}: rank {{ $labels.rank }} waits for input
            {{ $value | humanizePercentage }} of the time
          action: Decompress the data, move it to a faster disk, or leave the reader a core of its own.

      # In this rule and the next, the second part is for what came before the first scrape.
      - alert: TbeNonFiniteGradients
        expr: >
          max by (run) (increase(tbe_skipped_updates_total[10m]) > 0
          or (tbe_skipped_updates_total > 0 unless tbe_skipped_updates_total offset 10m))
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} skips updates whose gradients are not finite"
          action: >
            The job's output names the table. Lower the learning rates with `tbe set` before
            runtime.max_skipped_updates in a row end it.

      - alert: TbeBadIds
        expr: >
          sum by (run, table) (increase(tbe_table_bad_ids_total[10m]) > 0
          or (tbe_table_bad_ids_total > 0 unless tbe_table_bad_ids_total offset 10m))
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }}: ids lie outside table {{ $labels.table }}"
          action: Mend the data, give the table more rows, or hash its ids.

      - alert: TbeCheckpointStale
        expr: >
          max by (run) (tbe_checkpoint_age_seconds) > 3600
          unless on (run) max_over_time(tbe_paused[15m]) == 1
          unless on (run) (min_over_time(tbe_saved_step[5m]) == min_over_time(tbe_current_step[5m])
          and tbe_waiting_for_data)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} has saved no checkpoint for {{ $value | humanizeDuration }}"
          action: >
            Run `tbe checkpoint`. If that fails, free space on the disk. If it works, set
            checkpoint.every_seconds.

      - alert: TbeDataStale
        expr: max by (run) (tbe_data_age_seconds) > 7200
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} has learned no file of the last {{ $value | humanizeDuration }}"
          action: >
            If tbe_files_waiting is 0, check what writes the log. If it grows, the job is too slow:
            give it more ranks. If files come less often than this, lengthen this rule.

      - alert: TbeFilesNotLearned
        expr: >
          sum by (run, outcome) (increase(tbe_files_total{outcome=~"set_aside|lost"}[1h]) > 0
          or (tbe_files_total{outcome=~"set_aside|lost"} > 0 unless tbe_files_total offset 1h))
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} has files whose outcome is {{ $labels.outcome }}"
          action: "`tbe files` names them and the cause. A file that is mended is then learned."

      - alert: TbeCacheThrashing
        expr: >
          sum by (run, table) (rate(tbe_cache_evictions_total[5m]))
          / sum by (run, table) (rate(tbe_cache_hits_total[5m]) + rate(tbe_cache_misses_total[5m]))
          > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >
            {{ $labels.run }}: {{ $value | humanizePercentage }} of the rows of table
            {{ $labels.table }} push another out of its cache
          action: >
            Raise cache.fraction, or try cache.algorithm = "lfu". A table whose rows seldom come
            again is faster with placement = "offloaded".

      - alert: TbeKeysDropped
        expr: sum by (run, table) (rate(tbe_keys_dropped_total[5m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }}: table {{ $labels.table }} has no room for the keys of one update"
          action: Raise its rows to several times the distinct ids of a batch.

      - alert: TbeKeysThrashing
        expr: >
          sum by (run, table) (rate(tbe_keys_evicted_total[5m]))
          / sum by (run, table) (rate(tbe_table_updated_rows_total[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >
            {{ $labels.run }}: {{ $value | humanizePercentage }} of the rows that table
            {{ $labels.table }} updates push another out
          action: Raise its rows, or keep rare ids out with min_count.

      - alert: TbeKeysUnknown
        expr: >
          sum by (run, table) (rate(tbe_key_misses_total[5m]))
          / sum by (run, table) (rate(tbe_table_lookups_total[5m])) > 0.95
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }}: table {{ $labels.table }} has a row for almost none of its ids"
          action: >
            Check whether the data now writes its ids in another way. If its ids never come again,
            the table can learn nothing: take it out of the job.

      - alert: TbeKeysFillMemory
        expr: >
          max by (run) (tbe_memory_bytes{tier="main"} / ignoring (tier) tbe_memory_budget_bytes) > 0.8
          and on (run) sum by (run) (delta(tbe_keys[30m])) > 0.01 * sum by (run) (tbe_keys)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} uses {{ $value | humanizePercentage }} of its memory, and its key tables still grow"
          action: >
            At the budget the job will save and end. Start it again with rows or expire_steps for
            the largest table, or on more ranks.
