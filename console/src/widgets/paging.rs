//! The search box and the pages of a long list.

use maud::{Markup, html};
use serde::Deserialize;

use crate::links;

pub(crate) const PAGE_SIZE: usize = 50;

/// What the address of a list asks for.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct ListQuery {
    pub q: String,
    /// Only the list of units has these three.
    pub state: String,
    pub stack: String,
    pub machine: String,
    /// It counts from 1, and 0 means the same.
    pub page: u32,
}

impl ListQuery {
    pub fn offset(&self) -> usize {
        self.page.saturating_sub(1) as usize * PAGE_SIZE
    }

    /// Whether each word of the search is in the text, in any case.
    pub fn matches(&self, text: &str) -> bool {
        let text = text.to_lowercase();
        self.q.to_lowercase().split_whitespace().all(|word| text.contains(word))
    }

    /// The items of the page that is asked for.
    pub fn page_of<'a, T>(&self, items: &'a [T]) -> impl Iterator<Item = &'a T> + use<'a, T> {
        items.iter().skip(self.offset()).take(PAGE_SIZE)
    }

    pub fn address(&self, path: &str) -> String {
        let Self { q, state, stack, machine, page } = self;
        let page = if *page > 1 { page.to_string() } else { String::new() };
        let parameters =
            [("q", q), ("state", state), ("stack", stack), ("machine", machine), ("page", &page)];
        links::with_query(path, &parameters.map(|(name, value)| (name, value.as_str())))
    }

    /// A script searches as the viewer types. Without it, Enter does.
    pub fn search_box(&self, path: &str, label: &str) -> Markup {
        html! {
            form.filter action=(path) data-filter {
                input id="search" type="search" name="q" value=(self.q) placeholder=(label) aria-label=(label);
                @for (name, value) in [("state", &self.state), ("stack", &self.stack), ("machine", &self.machine)] {
                    @if !value.is_empty() { input type="hidden" name=(name) value=(value); }
                }
            }
        }
    }

    pub fn pager(&self, path: &str, total: usize) -> Markup {
        let end = total.min(self.offset() + PAGE_SIZE);
        let last_page = total.div_ceil(PAGE_SIZE).max(1) as u32;
        let to = |page: u32| Self { page: page.min(last_page), ..self.clone() }.address(path);
        html! {
            nav.pager aria-label="Pages" {
                span { @if self.offset() < end { (self.offset() + 1) "–" (end) } @else { "None" } " of " (total) }
                @if self.page > 1 { a.button rel="prev" href=(to(self.page - 1)) { "Previous" } }
                @if end < total { a.button rel="next" href=(to(self.page.max(1) + 1)) { "Next" } }
            }
        }
    }
}
