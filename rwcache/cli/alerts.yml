# Prometheus alert rules for `rwcache exporter`, scraped as the job "rwcache".
groups:
  - name: rwcache
    rules:
      # No `for`: an agent that counts as down has already missed two pings.
      - alert: OvnAgentDown
        expr: ovn_agent_up == 0 unless on (job, instance) ovn_answers_off == 1
        labels:
          severity: critical
        annotations:
          summary: The OVN {{ $labels.type }} agent on {{ $labels.host }} is down
          description: The agent {{ $labels.id }} does not answer pings.

      # A controller that is stopped cleanly removes its rows, so it never shows as down.
      - alert: OvnAgentGone
        expr: >
          max by (job, instance, id, type, host) (max_over_time(ovn_agent_up[1h])) == 1
          unless on (job, instance, id) ovn_agent_up
          and on (job, instance) rwcache_feed_connected == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The OVN {{ $labels.type }} agent on {{ $labels.host }} has left the database
          description: The agent {{ $labels.id }} was alive within the last hour.

      - alert: OvnNorthdBehind
        expr: ovn_northd_pings_behind > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: ovn-northd is behind
          description: Changes do not reach the Southbound database. Is ovn-northd running?

      - alert: OvnNoRecentPing
        expr: changes(ovn_nb_cfg[5m]) == 0 and on (job, instance) rwcache_feed_connected == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: No ping has reached the OVN agents lately
          description: >-
            A dead agent may still show as up. Does the exporter run with --ping, and can it
            reach the Northbound database?

      - alert: OvnAnswersOff
        expr: ovn_answers_off == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: OVN's controllers do not answer pings, so OvnAgentDown cannot fire
          description: SB_Global has options:enable_chassis_nb_cfg_update=false.

      - alert: OvnDatabaseLost
        expr: rwcache_feed_connected == 0 or rwcache_feed_stale_seconds > 60
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: The exporter at {{ $labels.instance }} cannot follow the OVN database
          description: What it says about agents is out of date. Its log names the cause.

      - alert: OvnExporterDown
        expr: up{job="rwcache"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The exporter at {{ $labels.instance }} does not answer
          description: No alert about OVN agents can fire until it does.
