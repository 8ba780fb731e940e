//! Clusters that release 1 has set up and is running, taken over by this release.

mod dry_runs;
mod own_etcd;
mod rolling;
mod stored_units;
