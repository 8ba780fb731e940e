//! Whole fetches, from a server on loopback, of archives that the system's own tools have made.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc;

use fleet_model::{Artifact, ContentDigest};
use tempfile::TempDir;

use crate::error::FetchError;
use crate::fetch::fetch;

/// Answers one request with each of the responses. Returns its URL, and the requests as they come.
fn serve(responses: Vec<Vec<u8>>) -> (String, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (sender, requests) = mpsc::channel();
    std::thread::spawn(move || {
        for response in responses {
            let (mut stream, _) = listener.accept().unwrap();
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            // A test may have stopped listening, and a client may have hung up.
            sender.send(head.join("\n").to_lowercase()).ok();
            stream.write_all(&response).ok();
        }
    });
    (url, requests)
}

fn response(status: &str, length: usize, body: &[u8]) -> Vec<u8> {
    let head =
        format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n");
    [head.as_bytes(), body].concat()
}

fn whole(body: &[u8]) -> Vec<u8> {
    response("200 OK", body.len(), body)
}

/// A folder to work in. Artifacts are unpacked into `out`, inside it.
struct Workspace(TempDir);

impl Workspace {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Runs a script that makes the file, and returns that file's contents.
    fn make(&self, name: &str, script: &str) -> Vec<u8> {
        let status = Command::new("sh").args(["-ec", script]).current_dir(&self.0).status();
        assert!(status.unwrap().success(), "{script}");
        fs::read(self.path(name)).unwrap()
    }

    fn fetch_from(&self, url: &str, contents: &[u8], settings: &str) -> Result<(), FetchError> {
        let option = format!("{url} sha256={} {settings}", ContentDigest::of_bytes(contents));
        let words: Vec<_> = option.split_whitespace().map(String::from).collect();
        fetch(&Artifact::from_words(&words).unwrap(), Some("Bearer t"), &self.path("out"), |_| {})
    }

    fn fetch(&self, name: &str, contents: &[u8], settings: &str) -> Result<(), FetchError> {
        let (url, _) = serve(vec![whole(contents)]);
        self.fetch_from(&format!("{url}/{name}"), contents, settings)
    }
}

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o7777
}

#[test]
fn every_kind_of_archive_gives_the_same_read_only_tree() {
    let tree = "mkdir -p in/bin; cd in; echo api >bin/api; chmod 4700 bin/api; echo a >a.txt; \
                ln a.txt hard; ln -s bin/api soft";
    for (name, pack) in [
        ("a.tar", "tar cf ../a.tar ."),
        ("a.tar.gz", "tar czf ../a.tar.gz ."),
        ("a.TGZ", "tar cf ../t .; (head -c 700 ../t | gzip; tail -c +701 ../t | gzip) >../a.TGZ"),
        ("a.tar.xz", "tar cJf ../a.tar.xz ."),
        ("a.tar.zst", "tar --zstd -cf ../a.tar.zst ."),
        ("a.zip", "zip -qry ../a.zip ."),
    ] {
        let work = Workspace::new();
        let archive = work.make(name, &format!("{tree}; {pack}"));
        assert_eq!(work.fetch(name, &archive, ""), Ok(()), "{name}");
        for (file, contents) in [("soft", "api\n"), ("hard", "a\n"), ("a.txt", "a\n")] {
            assert_eq!(
                fs::read_to_string(work.path("out").join(file)).unwrap(),
                contents,
                "{name}"
            );
        }
        let modes = ["out/bin", "out/bin/api", "out/a.txt"].map(|file| mode(&work.path(file)));
        assert_eq!(modes, [0o755, 0o555, 0o444], "{name}");
    }
}

#[test]
fn anything_else_arrives_under_its_name_and_can_be_run() {
    for (name, settings, expected) in
        [("my%20app.jar?v=1", "", "out/my app.jar"), ("get?id=7", "name=bin/api", "out/bin/api")]
    {
        let work = Workspace::new();
        assert_eq!(work.fetch(name, b"PK", settings), Ok(()));
        assert_eq!(mode(&work.path(expected)), 0o555);
    }
}

#[test]
fn no_archive_writes_outside_its_folder() {
    let victim = "mkdir -p in outside; echo old >outside/file; echo new >in/file; cd in";
    for (name, pack) in [
        ("a.tar", "tar -P --transform s,^,../outside/, -cf ../a.tar file"),
        ("a.tar", "tar -P --transform s,^,$PWD/../outside/, -cf ../a.tar file"),
        (
            "a.tar",
            "ln -s ../outside d; tar cf ../a.tar d; tar --transform s,^,d/, -rf ../a.tar file",
        ),
        ("a.tar", "ln file h; tar -P --transform s,^file,../outside/file,RS -cf ../a.tar file h"),
        ("a.tar", "mkfifo pipe; tar cf ../a.tar pipe"),
        (
            "a.zip",
            "echo new >../outside/file; zip -q ../a.zip ../outside/file; echo old >../outside/file",
        ),
    ] {
        let work = Workspace::new();
        let archive = work.make(name, &format!("{victim}; {pack}"));
        let outcome = work.fetch(name, &archive, "");
        assert!(matches!(outcome, Err(FetchError::BadArchive(_))), "{pack}: {outcome:?}");
        assert_eq!(fs::read_to_string(work.path("outside/file")).unwrap(), "old\n", "{pack}");
    }
}

#[test]
fn a_file_replaces_a_link_of_its_name_and_not_what_that_points_to() {
    let work = Workspace::new();
    let script = "mkdir in; echo old >victim; cd in; ln -s ../victim f; tar cf ../a.tar f; \
                  rm f; echo new >f; tar rf ../a.tar f";
    assert_eq!(work.fetch("a.tar", &work.make("a.tar", script), ""), Ok(()));
    assert_eq!(fs::read_to_string(work.path("victim")).unwrap(), "old\n");
}

#[test]
fn the_size_is_limited_both_packed_and_unpacked() {
    for (name, pack) in
        [("big", "true"), ("a.tgz", "tar czf a.tgz big"), ("a.zip", "zip -q a.zip big")]
    {
        let work = Workspace::new();
        let contents = work.make(name, &format!("head -c 3M /dev/zero >big; {pack}"));
        assert_eq!(work.fetch(name, &contents, "max_size=2M"), Err(FetchError::TooLarge(2 << 20)));
    }
}

#[test]
fn a_page_in_place_of_the_archive_is_a_wrong_digest() {
    let (url, _) = serve(vec![whole(b"<html>")]);
    let outcome = Workspace::new().fetch_from(&format!("{url}/a.tgz"), b"the archive", "");
    assert_eq!(outcome, Err(FetchError::WrongDigest(ContentDigest::of_bytes(b"<html>"))));
}

#[test]
fn a_broken_download_goes_on_whether_or_not_the_server_knows_ranges() {
    for rest in [response("206 Partial Content", 6, b"456789"), whole(b"0123456789")] {
        let busy = response("503 Service Unavailable", 0, b"");
        let (url, requests) = serve(vec![busy, response("200 OK", 10, b"0123"), rest]);
        let work = Workspace::new();
        assert_eq!(work.fetch_from(&format!("{url}/a"), b"0123456789", ""), Ok(()));
        assert_eq!(fs::read(work.path("out/a")).unwrap(), b"0123456789");
        assert!(requests.iter().nth(2).unwrap().contains("range: bytes=4-"));
    }
}

#[test]
fn a_refusal_is_not_tried_again() {
    let (url, _) = serve(vec![response("404 Not Found", 0, b""), whole(b"a")]);
    let outcome = Workspace::new().fetch_from(&format!("{url}/a"), b"a", "");
    assert_eq!(outcome, Err(FetchError::Download("the server answers 404 Not Found".into())));
}

#[test]
fn the_secret_does_not_follow_a_redirection_to_another_server() {
    let (bucket, bucket_requests) = serve(vec![whole(b"a")]);
    let bucket = bucket.replace("127.0.0.1", "localhost");
    let (url, requests) =
        serve(vec![response(&format!("302 Found\r\nLocation: {bucket}/b"), 0, b"")]);
    assert_eq!(Workspace::new().fetch_from(&format!("{url}/a"), b"a", ""), Ok(()));
    assert!(requests.recv().unwrap().contains("authorization: bearer t"));
    assert!(!bucket_requests.recv().unwrap().contains("authorization"));
}
