//! Chromium on the lab's network, driven by WebDriver.

use std::process::{Child, Stdio};

use fleet_lab::{Lab, eventually, finish};
use serde_json::{Value, json};

const DRIVER: &str = "http://127.0.0.1:9515";
const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync --window-size=1280,1100";

/// A child process that is killed when this is dropped.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

pub struct Browser<'a> {
    lab: &'a Lab,
    session: String,
    _driver: Process,
}

fn send(lab: &Lab, method: &str, url: &str, body: Value) -> anyhow::Result<Value> {
    let mut curl = lab.on_network("curl");
    curl.args([
        "--silent",
        "--show-error",
        "--fail-with-body",
        "--noproxy",
        "*",
        "--max-time",
        "60",
        "--request",
        method,
        url,
    ]);
    curl.args((!body.is_null()).then(|| format!("-d{body}")));
    Ok(serde_json::from_str::<Value>(&finish(&mut curl)?.ok()?)?["value"].take())
}

impl<'a> Browser<'a> {
    pub fn open(lab: &'a Lab, url: &str) -> Self {
        let mut driver = lab.on_network("chromedriver");
        let driver = Process(
            driver.arg("--port=9515").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap(),
        );
        // The lab's tests run as root, for whom Chromium has no sandbox.
        let flags: Vec<_> = FLAGS.split(' ').chain(["--no-sandbox"]).collect();
        let wishes = json!({"capabilities": {"alwaysMatch": {
            "goog:chromeOptions": {"args": flags},
            "goog:loggingPrefs": {"browser": "SEVERE"},
        }}});
        let answer =
            eventually(|| send(lab, "POST", &format!("{DRIVER}/session"), wishes.clone())).unwrap();
        let browser = Self {
            lab,
            session: format!("{DRIVER}/session/{}", answer["sessionId"].as_str().unwrap()),
            _driver: driver,
        };
        browser.post("/url", json!({"url": url}));
        browser
    }

    fn post(&self, path: &str, body: Value) -> Value {
        send(self.lab, "POST", &format!("{}{path}", self.session), body).unwrap()
    }

    /// What each element that matches shows, with single blanks.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let script = "return [...document.querySelectorAll(arguments[0])].map((node) => node.innerText.split(/\\s+/).join(' ').trim())";
        serde_json::from_value(
            self.post("/execute/sync", json!({"script": script, "args": [selector]})),
        )
        .unwrap()
    }

    /// The page may be drawn again between finding the element and acting on it.
    fn act(&self, selector: &str, action: &str, body: Value) {
        eventually(|| {
            let found = self.post("/element", json!({"using": "css selector", "value": selector}));
            let id = found.as_object().and_then(|found| found.values().next()?.as_str()).unwrap();
            send(self.lab, "POST", &format!("{}/element/{id}/{action}", self.session), body.clone())
        })
        .unwrap();
    }

    pub fn click(&self, selector: &str) {
        self.act(selector, "click", json!({}));
    }

    /// Replaces an input's text.
    pub fn type_into(&self, selector: &str, text: &str) {
        const SELECT_ALL_AND_DELETE: &str = "\u{e009}a\u{e000}\u{e003}";
        self.act(selector, "value", json!({"text": format!("{SELECT_ALL_AND_DELETE}{text}")}));
    }

    /// Script errors, and what the page's policy has blocked.
    pub fn errors(&self) -> Value {
        self.post("/se/log", json!({"type": "browser"}))
    }

    /// A screenshot, as a PNG in base64.
    pub fn screenshot(&self) -> String {
        send(self.lab, "GET", &format!("{}/screenshot", self.session), Value::Null)
            .unwrap()
            .as_str()
            .unwrap()
            .into()
    }
}

impl Drop for Browser<'_> {
    fn drop(&mut self) {
        if let Err(error) = send(self.lab, "DELETE", &self.session, Value::Null) {
            eprintln!("Chromium may be left running: {error}");
        }
    }
}
