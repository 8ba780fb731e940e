//! Secrets: setting, listing and deleting them, and looking after the key that encrypts them.

mod keys;
mod values;
