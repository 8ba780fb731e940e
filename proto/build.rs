//! Generates the Rust code and the descriptors of the `.proto` files.

use std::path::PathBuf;

/// Every other file is imported by one of these.
const ROOT_FILES: [&str; 3] = ["api/service.proto", "api/workers.proto", "store/records.proto"];

fn main() -> std::io::Result<()> {
    let out_directory = PathBuf::from(std::env::var_os("OUT_DIR").unwrap_or_default());
    println!("cargo::rerun-if-changed=api");
    println!("cargo::rerun-if-changed=store");
    tonic_prost_build::configure()
        .btree_map(".")
        .file_descriptor_set_path(out_directory.join("descriptors"))
        // Older releases of protoc take `optional` only with this flag.
        .protoc_arg("--experimental_allow_proto3_optional")
        .compile_protos(&ROOT_FILES, &["."])
}
