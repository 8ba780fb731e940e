//! A real nginx on one of the lab's hosts, which serves artifacts from `/shared/www`.

use std::process::Command;

use fleet_lab::{eventually, finish};
use fleet_model::ContentDigest;

use crate::harness::Cluster;

/// `/slow/` sends 1 MiB a second. `/private/` is only on HTTPS, and wants the token `open-sesame`.
const CONFIGURATION: &str = r#"
daemon off; user root; pid /run/lab-web.pid; error_log stderr; events {}
http {
    log_format short '$remote_addr $uri';
    access_log /shared/access.log short;
    client_body_temp_path /run/lab-web; proxy_temp_path /run/lab-web; fastcgi_temp_path /run/lab-web;
    uwsgi_temp_path /run/lab-web; scgi_temp_path /run/lab-web;
    server {
        listen 80;
        root /shared/www;
        location /slow/ { alias /shared/www/; limit_rate 1m; }
    }
    server {
        listen 443 ssl;
        ssl_certificate /shared/web.pem; ssl_certificate_key /shared/web.key;
        location /private/ {
            alias /shared/www/;
            if ($http_authorization != "Bearer open-sesame") { return 401; }
        }
    }
}
"#;

/// It runs on host 1.
pub const WEB: &str = "http://10.77.0.1";

impl Cluster {
    /// Runs a shell script outside the hosts, in the shared folder. It must succeed.
    #[track_caller]
    pub fn in_shared(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        finish(shell.args(["-ec", script]).current_dir(self.shared())).unwrap().ok().unwrap()
    }

    /// Starts the server. Its certificate is its own authority, and is in `/shared/web.pem`.
    pub fn start_web_server(&self) {
        self.share("lab-web.conf", CONFIGURATION).unwrap();
        self.in_shared(
            "mkdir -p www; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
             -subj /CN=web -addext subjectAltName=IP:10.77.0.1 -addext basicConstraints=CA:FALSE \
             -keyout web.key -out web.pem",
        );
        self.on(1, "systemd-run --unit lab-web nginx -e stderr -c /shared/lab-web.conf");
        eventually(|| self.host(1).run("socat -u /dev/null TCP:127.0.0.1:80")).unwrap();
    }

    pub fn stop_web_server(&self) {
        self.on(1, "systemctl stop lab-web");
    }

    /// The digest of a file that the server has.
    pub fn digest_of(&self, name: &str) -> ContentDigest {
        ContentDigest::of_bytes(&std::fs::read(self.shared().join("www").join(name)).unwrap())
    }

    /// The requests that the server has answered, each as an address and a path, sorted.
    pub fn web_requests(&self) -> Vec<String> {
        let mut requests: Vec<_> =
            self.shared_text("access.log").lines().map(String::from).collect();
        requests.sort();
        requests
    }
}
