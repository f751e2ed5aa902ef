# Prometheus rules for `rwcache exporter`, scraped as the job "rwcache".
#
# Exporters whose labels differ only in `instance` watch one deployment, and page once between them.
# A page ends only on good news. While no exporter can tell, the part of its rule after `or` keeps
# it firing, for a day at most. `for: 70s` takes two scrapes even if they are a minute apart.
groups:
  - name: rwcache
    interval: 10s
    rules:
      # The exporters that can be believed, and what they say together.

      - record: ovn:exporter_current
        expr: rwcache_feed_connected == 1 unless rwcache_feed_stale_seconds > 60

      - record: ovn:agent_up
        expr: >
          max without (instance) (ovn_agent_up and ignoring (id, type, host) ovn:exporter_current)

      # Agents

      - record: ovn:host_agents_down
        expr: >
          count without (id, type) (ovn:agent_up == 0)
          unless ignoring (host, instance) (ovn_answers_off == 1 and ovn:exporter_current)

      - alert: OvnAgentDown
        expr: >
          ovn:host_agents_down
          or (
            last_over_time(ovn:host_agents_down[1d])
            and on (job, host) ALERTS{alertname="OvnAgentDown", alertstate="firing"}
            unless ignoring (host, instance) ovn:exporter_current
          )
        for: 70s
        labels:
          severity: critical
        annotations:
          summary: OVN agents on {{ $labels.host }} do not answer pings
          description: >-
            {{ if not (match "^$|register deleted" $labels.host) -}}
            To see which, why, and what the host carries, run:
            rwcache show -- '{{ $labels.host | reReplaceAll "'" "'\"'\"'" }}'
            {{- else }}Their host is unknown. For their ids, run: rwcache check{{ end }}

      # A controller that is stopped cleanly removes its rows, so it never shows as down. This
      # remembers an agent for a week, unless it was down when it left or another took its place.
      - record: ovn:agent_last_alive_timestamp_seconds
        expr: >
          (ovn:agent_up == 1) * time()
          or (
            ovn:agent_last_alive_timestamp_seconds > time() - 7 * 86400
            unless ignoring (type, host) ovn:agent_up
            unless ignoring (id) ovn:agent_up
            unless ignoring (id, type) ovn:agent_up{type="neutron"}
          )

      - record: ovn:host_agents_gone
        expr: >
          count without (id, type) (ovn:agent_last_alive_timestamp_seconds unless ovn:agent_up)
          and ignoring (host, instance) ovn:exporter_current

      - alert: OvnAgentGone
        expr: >
          ovn:host_agents_gone
          or (
            last_over_time(ovn:host_agents_gone[1d])
            and on (job, host) ALERTS{alertname="OvnAgentGone", alertstate="firing"}
            unless ignoring (host, instance) ovn:exporter_current
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: OVN agents on {{ $labels.host }} have left the database
          description: >-
            They were alive until then, so ovn-controller was probably stopped. To see what is
            left, run: rwcache show -- '{{ $labels.host | reReplaceAll "'" "'\"'\"'" }}'

      # The control plane

      - record: ovn:southbound_lost
        expr: >
          count without (instance) (rwcache_feed_connected)
          unless ignoring (instance) ovn:exporter_current

      - alert: OvnDatabaseLost
        expr: >
          ovn:southbound_lost
          or (
            last_over_time(ovn:southbound_lost[1d])
            and on (job) ALERTS{alertname="OvnDatabaseLost", alertstate="firing"}
            unless ignoring (instance) rwcache_feed_connected
          )
        for: 70s
        labels:
          severity: critical
        annotations:
          summary: No exporter can follow OVN's Southbound database
          description: "Nothing is known of the agents meanwhile. For the cause, run: rwcache check"

      - record: ovn:northbound_lost
        expr: max without (instance) (rwcache_northbound_connected and ovn:exporter_current) == 0

      - alert: OvnNorthboundLost
        expr: >
          ovn:northbound_lost
          or (
            last_over_time(ovn:northbound_lost[1d])
            and on (job) ALERTS{alertname="OvnNorthboundLost", alertstate="firing"}
            unless ignoring (instance) ovn:exporter_current
          )
        for: 70s
        labels:
          severity: critical
        annotations:
          summary: No exporter can reach OVN's Northbound database
          description: >-
            Nobody can ping, so a host that dies now stays up. For the cause, run:
            rwcache check --ping

      - record: ovn:northd_pings_behind
        expr: min without (instance) (ovn_northd_pings_behind and ovn:exporter_current)

      - alert: OvnNorthdBehind
        expr: >
          ovn:northd_pings_behind > 0
          or (
            last_over_time(ovn:northd_pings_behind[1d])
            and on (job) ALERTS{alertname="OvnNorthdBehind", alertstate="firing"}
            unless ovn:northd_pings_behind
          )
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: ovn-northd is behind
          description: >-
            Changes do not reach the Southbound database. Is ovn-northd running? To see how far
            behind it is, run: rwcache check --ping

      - alert: OvnAnswersOff
        expr: max without (instance) (last_over_time(ovn_answers_off[5m])) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: OVN's controllers do not answer pings, so OvnAgentDown cannot fire
          description: >-
            SB_Global has options:enable_chassis_nb_cfg_update=false. To confirm it, run:
            rwcache check

      - alert: OvnNoRecentPing
        expr: >
          max without (instance) (changes(ovn_nb_cfg[5m])) == 0
          unless on (job) ALERTS{
            alertname=~"Ovn(DatabaseLost|NorthboundLost|NorthdBehind|AnswersOff|ExporterDown)",
            alertstate="firing"
          }
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: No ping has reached the OVN agents lately
          description: >-
            A dead agent may still show as up. Does the exporter run with --ping? To try a ping,
            run: rwcache ping --wait

      # The exporters

      - alert: OvnExporterDown
        expr: max without (instance) (up{job="rwcache"}) == 0 or absent(up{job="rwcache"})
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No rwcache exporter answers, or Prometheus has none as a target
          description: "No alert about OVN can fire meanwhile. To look yourself, run: rwcache check"

      - record: ovn:exporter_healthy
        expr: >
          ovn:exporter_current
          unless rwcache_northbound_connected == 0
          unless changes(ovn_nb_cfg[5m]) == 0

      - alert: OvnExporterDegraded
        expr: >
          up{job="rwcache"} unless ovn:exporter_healthy
          and ignoring (instance) ovn:exporter_healthy
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The exporter at {{ $labels.instance }} is down or has lost sight of OVN
          description: "Another exporter covers for it. On its host, run: rwcache check --ping"
