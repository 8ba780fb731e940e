use std::path::PathBuf;

const FILES: [&str; 5] =
    ["api.proto", "moves.proto", "production.proto", "records.proto", "stacks.proto"];

fn main() -> std::io::Result<()> {
    let out = PathBuf::from(std::env::var_os("OUT_DIR").unwrap_or_default());
    tonic_prost_build::configure()
        .btree_map(".")
        .file_descriptor_set_path(out.join("descriptors"))
        // Older releases of protoc take `optional` only with this flag.
        .protoc_arg("--experimental_allow_proto3_optional")
        .compile_protos(&FILES, &["."])
}
