//! Query strings, and paging by `nextPageToken`.

use std::num::NonZeroU16;

use axum::http::Uri;
use base64::prelude::{BASE64_URL_SAFE, Engine};

use super::reply::Failure;

pub(super) fn parameters(uri: &Uri, name: &str) -> Vec<String> {
    let pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    pairs.filter(|(key, _)| key == name).map(|(_, value)| value.into_owned()).collect()
}

/// A token is the size and then the number, from 1, each in two little-endian bytes.
pub(super) struct Page {
    size: u16,
    number: u16,
}

impl Page {
    pub fn requested(uri: &Uri, size: NonZeroU16) -> Result<Self, Failure> {
        let size = size.get();
        let token = match &parameters(uri, "nextPageToken")[..] {
            [] => return Ok(Self { size, number: 1 }),
            [token] => BASE64_URL_SAFE.decode(token).unwrap_or_default(),
            _ => return Err(Failure::bad_request("nextPageToken is given more than once")),
        };
        match token[..] {
            [a, b, c, d] if u16::from_le_bytes([a, b]) == size && [c, d] != [0, 0] => {
                Ok(Self { size, number: u16::from_le_bytes([c, d]) })
            }
            _ => Err(Failure::bad_request("nextPageToken is not one that this server gave out")),
        }
    }

    /// The page's items and, if it is full, the next one's token.
    pub fn of<T>(&self, all: impl IntoIterator<Item = T>) -> Result<(Vec<T>, String), Failure> {
        let size = usize::from(self.size);
        let items: Vec<_> =
            all.into_iter().skip(size * usize::from(self.number - 1)).take(size).collect();
        if items.len() < size {
            return Ok((items, String::new()));
        }
        let next = self.number.checked_add(1);
        let next = next.ok_or_else(|| Failure::bad_request("too many pages; raise token_limit"))?;
        Ok((items, BASE64_URL_SAFE.encode([self.size.to_le_bytes(), next.to_le_bytes()].concat())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page(query: &str, items: u32) -> Option<(Vec<u32>, String)> {
        let uri = format!("/units?{query}").parse().unwrap();
        Page::requested(&uri, NonZeroU16::new(100).unwrap()).ok()?.of(0..items).ok()
    }

    #[test]
    fn a_full_page_has_a_token_even_if_it_is_the_last() {
        assert_eq!(page("", 100), Some(((0..100).collect(), "ZAACAA==".into())));
        assert_eq!(page("nextPageToken=ZAACAA%3D%3D", 101), Some((vec![100], String::new())));
    }

    #[test]
    fn offsets_go_past_16_bits() {
        assert_eq!(page("nextPageToken=ZADoAw==", 99_901).unwrap().0, [99_900]);
    }

    #[test]
    fn bad_tokens_are_refused() {
        for token in ["", "x", "ZAAAAA==", "CgACAA==", "ZAACAA", "ZAACAA==&nextPageToken=ZAACAA=="]
        {
            assert_eq!(page(&format!("nextPageToken={token}"), 1), None, "{token}");
        }
    }
}
