#cloud-config
# Adds a Debian host to a cluster. Fill in the package's URL and a token from `fleetctl join-token`.
# On the first host, put `fleetd init --no-tokens` in place of the last line.
#
# Whatever runs on the host can read its user data, so give the token a short life.
package_update: true
packages: [curl]
write_files:
  - path: /etc/fleet/fleet.conf
    content: |
      metadata=az=a
  - path: /run/fleet-token
    permissions: "0600"
    content: |
      TOKEN
runcmd:
  - curl --fail --silent --show-error --location --output /run/fleetd.deb PACKAGE_URL
  - apt-get install --yes /run/fleetd.deb
  - fleetd join - </run/fleet-token
