//! Asks the cluster for what a preparation needs, and tries again if that fails.

use std::time::Duration;

use fleet_link::{ClusterLink, InputRequest, LinkError};
use fleet_model::{SecretName, UnitName};

const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// A control host that restarts, or an election in etcd, must not fail a release.
const TRIES_IN_AN_OUTAGE: usize = 20;
const TRIES_OTHERWISE: usize = 3;

pub(crate) async fn with_retries<T, F: Future<Output = Result<T, LinkError>>>(
    call: impl Fn() -> F,
) -> Result<T, LinkError> {
    let mut tries = 1;
    loop {
        match call().await {
            Err(error) if error.is_outage() && tries < TRIES_IN_AN_OUTAGE => {}
            Err(_) if tries < TRIES_OTHERWISE => {}
            outcome => return outcome,
        }
        tries += 1;
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

/// The value in force of a secret, if that is one line of text. It is needed only for a download,
/// so the machine keeps no copy.
pub(crate) async fn current_value(
    link: &impl ClusterLink,
    unit: &UnitName,
    name: &SecretName,
) -> Result<Option<String>, LinkError> {
    let secrets = [(name.clone(), None)].into();
    let request = InputRequest { unit: unit.clone(), files: [].into(), secrets };
    let fetched = with_retries(|| link.fetch_inputs(&request)).await?;
    let text = fetched.secrets.get(name).and_then(|value| value.expose_as_text());
    Ok(text.filter(|text| !text.contains('\n')).map(str::to_owned))
}
