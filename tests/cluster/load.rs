//! Steady requests from host 1, by a client that never retries.

use crate::harness::{Cluster, becomes};

/// Each request gets a line: `ok`, or what has gone wrong.
const CLIENT: &str = r#"
import sys, threading, time, urllib.request

def keep_asking():
    while True:
        try:
            urllib.request.urlopen(sys.argv[1], timeout=20).read()
            outcome = "ok"
        except Exception as error:
            outcome = f"{time.strftime('%X')} {error!r}"
        with open("/shared/requests", "a") as log:
            log.write(outcome + "\n")
        time.sleep(0.04)

for _ in range(2):
    threading.Thread(target=keep_asking).start()
"#;

impl Cluster {
    pub fn start_load(&self, url: &str) {
        self.share("load.py", CLIENT).unwrap();
        self.on(1, &format!("systemd-run --unit lab-load python3 /shared/load.py {url}"));
        self.await_more_requests();
    }

    /// Every request that has failed so far, once those under way have ended.
    pub fn failed_requests(&self) -> Vec<String> {
        self.await_more_requests();
        let log = self.shared_text("requests");
        log.lines().filter(|line| *line != "ok").map(String::from).collect()
    }

    #[track_caller]
    pub fn assert_no_request_has_failed(&self, after: &str) {
        assert_eq!(self.failed_requests(), [""; 0], "after {after}");
        println!("{} requests, after {after}", self.request_count());
    }

    fn request_count(&self) -> usize {
        self.shared_text("requests").lines().count()
    }

    fn await_more_requests(&self) {
        let target = self.request_count() + 10;
        becomes(true, || self.request_count() >= target);
    }
}
