//! The kinds of address at which a server can be reached.

/// An address, by its scheme.
///
/// `http::Uri` refuses `unix:///path`, which has no host, so the scheme is told here. It parses the
/// rest of an HTTP URL when that is dialled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endpoint<'a> {
    /// The absolute path of a unix socket, from `unix:///path` or fleet's `file:///path`.
    Unix(&'a str),
    /// An `http://` URL.
    Http,
    /// An `https://` URL.
    Https,
}

impl<'a> Endpoint<'a> {
    /// Tells which kind `address` is, if it is any.
    pub fn parse(address: &'a str) -> Option<Self> {
        match address.split_once("://")? {
            ("unix" | "file", path) if path.starts_with('/') => Some(Self::Unix(path)),
            ("http", _) => Some(Self::Http),
            ("https", _) => Some(Self::Https),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_is_an_absolute_socket_or_an_http_url() {
        assert_eq!(Endpoint::parse("unix:///run/a"), Some(Endpoint::Unix("/run/a")));
        assert_eq!(Endpoint::parse("file:///run/a"), Some(Endpoint::Unix("/run/a")));
        assert_eq!(Endpoint::parse("http://a:1"), Some(Endpoint::Http));
        assert_eq!(Endpoint::parse("https://a:1"), Some(Endpoint::Https));
        for address in ["", "a:1", "unix://relative", "ftp://a", "HTTPS://a"] {
            assert_eq!(Endpoint::parse(address), None, "{address}");
        }
    }
}
