# Scrapes every machine of a cluster through one control host. Put that host's address in the URL.
#
# Beside this file, `fleet.token` holds the token of a read-only credential, and `fleet-ca.pem` is a
# copy of a control host's /var/lib/fleet/ca.pem.
global:
  scrape_interval: 30s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: fleet
    scheme: https
    authorization: {credentials_file: fleet.token}
    tls_config: {ca_file: fleet-ca.pem, server_name: control.fleet.internal}
    http_sd_configs:
      - url: https://10.0.0.1:49153/metrics/targets
        # Prometheus 2.42 has no default for the type here.
        authorization: {type: Bearer, credentials_file: fleet.token}
        tls_config: {ca_file: fleet-ca.pem, server_name: control.fleet.internal}
