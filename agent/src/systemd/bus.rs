//! The connection to systemd, and reading properties through it.

use std::time::Duration;

use fleet_model::SystemdName;
use zbus::connection::Builder;
use zbus::proxy::CacheProperties;
use zbus::{DBusError, OwnedObjectPath, OwnedVariant};
use zbus_systemd::systemd1::ManagerProxy;

use super::object_path::path_of;
use super::signals::{self, SERVICE};
use crate::manager::{BusError, Signals};
use crate::settings::SystemdScope;

/// systemd answers nothing while it reloads, which can take many seconds on a full host.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The errors with which the bus itself answers when it cannot reach systemd.
const ERRORS_OF_THE_BUS: [&str; 6] =
    ["NoReply", "ServiceUnknown", "NameHasNoOwner", "Disconnected", "TimedOut", "Timeout"];

/// One connection to the host's systemd.
pub struct Systemd {
    pub(super) manager: ManagerProxy<'static>,
}

impl Systemd {
    /// Connects, and subscribes to systemd's signals.
    pub async fn connect(scope: SystemdScope) -> Result<(Self, Signals), BusError> {
        let connect = async {
            let bus = match scope {
                SystemdScope::System => Builder::system(),
                SystemdScope::User => Builder::session(),
            };
            let connection = bus.method_timeout(CALL_TIMEOUT).build().await?;
            let proxy = ManagerProxy::builder(&connection).cache_properties(CacheProperties::No);
            let manager = proxy.build().await?;
            let signals = signals::listen(&connection).await?;
            manager.subscribe().await?;
            Ok((Self { manager }, signals))
        };
        let outcome = tokio::time::timeout(CONNECT_TIMEOUT, connect).await;
        outcome.unwrap_or_else(|_| Err(BusError::Lost("connecting timed out".into())))
    }

    /// Reads a unit's property. `interface` is the last part of its name, such as `Service`.
    pub(super) async fn property<T: TryFrom<OwnedVariant>>(
        &self,
        name: &SystemdName,
        interface: &str,
        property: &str,
    ) -> Result<T, BusError> {
        let path = OwnedObjectPath::try_from(path_of(name))
            .map_err(|error| BusError::Refused(error.to_string()))?;
        self.property_at(&path, interface, property).await
    }

    /// Reads a property of the unit or job that has this path.
    pub(super) async fn property_at<T: TryFrom<OwnedVariant>>(
        &self,
        path: &OwnedObjectPath,
        interface: &str,
        property: &str,
    ) -> Result<T, BusError> {
        let connection = self.manager.inner().connection();
        let properties = Some("org.freedesktop.DBus.Properties");
        let arguments = (format!("{SERVICE}.{interface}"), property);
        let reply = connection.call_method(Some(SERVICE), path, properties, "Get", &arguments);
        let value: OwnedVariant = reply.await?.body().deserialize()?;
        value.try_into().map_err(|_| BusError::Refused(format!("{property} has an unknown type")))
    }
}

/// An answer that is an error concerns one call, unless the bus gave it for want of systemd. To
/// take it for a lost connection would make the agent connect, ask and fail again for ever.
impl From<zbus::Error> for BusError {
    fn from(error: zbus::Error) -> Self {
        let (name, text) = match &error {
            zbus::Error::MethodError(name, text, _) => (name.to_string(), text.as_deref()),
            zbus::Error::FDO(standard) => (standard.name().to_string(), standard.description()),
            zbus::Error::SignatureMismatch(..) => return Self::Refused(error.to_string()),
            _ => return Self::Lost(error.to_string()),
        };
        let standard = name.strip_prefix("org.freedesktop.DBus.Error.").unwrap_or_default();
        if ERRORS_OF_THE_BUS.contains(&standard) || standard.starts_with("Spawn") {
            return Self::Lost(error.to_string());
        }
        Self::Refused(text.unwrap_or(&name).to_owned())
    }
}
