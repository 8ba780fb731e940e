//! Reads query strings, and cuts listings into pages by `nextPageToken`.

use std::num::NonZeroU16;

use axum::http::Uri;
use base64::prelude::{BASE64_URL_SAFE, Engine};

use super::error::HttpError;

/// All the values that the query string gives a parameter.
pub(super) fn query_values(uri: &Uri, name: &str) -> Vec<String> {
    let pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    pairs.filter(|(key, _)| key == name).map(|(_, value)| value.into_owned()).collect()
}

/// Which page of a listing a client asks for.
///
/// In a token, the size comes first and then the number, each in two little-endian bytes.
pub(super) struct PageRequest {
    size: u16,
    /// Pages are counted from 1.
    number: u16,
}

/// One page of a listing.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Page<T> {
    pub items: Vec<T>,
    /// It is empty unless the page is full.
    pub next_token: String,
}

impl PageRequest {
    /// A request with no token asks for the first page.
    pub fn from_uri(uri: &Uri, size: NonZeroU16) -> Result<Self, HttpError> {
        let size = size.get();
        let token = match &query_values(uri, "nextPageToken")[..] {
            [] => return Ok(Self { size, number: 1 }),
            [token] => Self::decode(token),
            _ => return Err(HttpError::bad_request("nextPageToken is given more than once")),
        };
        match token {
            Some(request) if request.size == size && request.number > 0 => Ok(request),
            _ => Err(HttpError::bad_request("nextPageToken is not one that this server gave out")),
        }
    }

    /// Takes the requested page out of the whole listing.
    pub fn select<T>(&self, all: impl IntoIterator<Item = T>) -> Result<Page<T>, HttpError> {
        let size = usize::from(self.size);
        let offset = size * usize::from(self.number - 1);
        let items: Vec<_> = all.into_iter().skip(offset).take(size).collect();
        if items.len() < size {
            return Ok(Page { items, next_token: String::new() });
        }
        let Some(number) = self.number.checked_add(1) else {
            return Err(HttpError::bad_request("too many pages; raise token_limit"));
        };
        Ok(Page { items, next_token: Self { size: self.size, number }.encode() })
    }

    fn encode(&self) -> String {
        BASE64_URL_SAFE.encode([self.size.to_le_bytes(), self.number.to_le_bytes()].concat())
    }

    fn decode(token: &str) -> Option<Self> {
        let bytes = BASE64_URL_SAFE.decode(token).ok()?;
        let [size_low, size_high, number_low, number_high] = bytes[..] else { return None };
        Some(Self {
            size: u16::from_le_bytes([size_low, size_high]),
            number: u16::from_le_bytes([number_low, number_high]),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Asks for a page of 100 out of the numbers below `total`.
    fn page(query: &str, total: u32) -> Option<Page<u32>> {
        let uri = format!("/units?{query}").parse().unwrap();
        let request = PageRequest::from_uri(&uri, NonZeroU16::new(100).unwrap()).ok()?;
        request.select(0..total).ok()
    }

    #[test]
    fn a_full_page_has_a_token_even_if_it_is_the_last() {
        let first = Page { items: (0..100).collect(), next_token: "ZAACAA==".into() };
        assert_eq!(page("", 100), Some(first));
        let second = Page { items: vec![100], next_token: String::new() };
        assert_eq!(page("nextPageToken=ZAACAA%3D%3D", 101), Some(second));
    }

    #[test]
    fn offsets_go_past_16_bits() {
        assert_eq!(page("nextPageToken=ZADoAw==", 99_901).unwrap().items, [99_900]);
    }

    #[test]
    fn bad_tokens_are_refused() {
        let given_twice = "ZAACAA==&nextPageToken=ZAACAA==";
        for token in ["", "x", "ZAAAAA==", "CgACAA==", "ZAACAA", given_twice] {
            assert_eq!(page(&format!("nextPageToken={token}"), 1), None, "{token}");
        }
    }
}
