//! One method for each call of the API. The `.proto` files say what each call does.

mod credentials;
mod jobs;
mod machines;
mod observation;
mod operations;
mod secrets;
mod stacks;
mod units;
mod upkeep;

use crate::error::Error;

type Result<T> = std::result::Result<T, Error>;
