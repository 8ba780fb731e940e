fn main() -> std::io::Result<()> {
    tonic_prost_build::configure()
        .btree_map(".")
        // Older releases of protoc take `optional` only with this flag.
        .protoc_arg("--experimental_allow_proto3_optional")
        .compile_protos(&["api.proto", "moves.proto", "records.proto", "stacks.proto"], &["."])
}
