//! Putting records of several kinds together into the model's values.

mod copies;
mod inputs;
mod jobs;
mod machine_assignments;
mod machines;
mod orphans;
mod rotation;
mod scheduler_input;
mod stacks;
mod units;
