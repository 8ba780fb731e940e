//! Chromium on the lab's network, driven by WebDriver.

use std::path::Path;
use std::process::{Child, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use fleet_lab::{Lab, eventually, finish};
use serde_json::{Value, json};

const DRIVER: &str = "http://127.0.0.1:9515";
const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync --hide-scrollbars --window-size=1280,1000";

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
            // The browser does not know the cluster's authority. curl checks the certificate instead.
            "acceptInsecureCerts": true,
        }}});
        let answer =
            eventually(|| send(lab, "POST", &format!("{DRIVER}/session"), wishes.clone())).unwrap();
        let browser = Self {
            lab,
            session: format!("{DRIVER}/session/{}", answer["sessionId"].as_str().unwrap()),
            _driver: driver,
        };
        browser.visit(url);
        browser
    }

    pub fn visit(&self, url: &str) {
        self.post("/url", json!({"url": url}));
    }

    /// Runs the body of a function in the page, and gives what it returns.
    pub fn evaluate(&self, script: &str) -> Value {
        self.post("/execute/sync", json!({"script": script, "args": []}))
    }

    /// Sends a command of Chromium's own protocol, as for the size of the screen.
    pub fn devtools(&self, command: &str, parameters: Value) {
        self.post("/goog/cdp/execute", json!({"cmd": command, "params": parameters}));
    }

    /// Presses each key in turn, in whatever has the focus.
    pub fn press(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|it| json!({"type": it, "value": key})));
        let keyboard =
            json!({"type": "key", "id": "keyboard", "actions": strokes.collect::<Value>()});
        self.post("/actions", json!({"actions": [keyboard]}));
    }

    /// Waits until what matches shows `part`.
    #[track_caller]
    pub fn sees(&self, selector: &str, part: &str) {
        let outcome = eventually(|| {
            let shown = self.texts(selector).join("\n");
            anyhow::ensure!(shown.contains(part), "{selector} shows {shown:?}, and not {part:?}");
            Ok(())
        });
        if let Err(error) = outcome {
            panic!("{error}\nThe page: {:?}\nIts errors: {}", self.texts("body"), self.errors());
        }
    }

    /// Chooses a file for an input.
    pub fn upload(&self, selector: &str, file: &Path) {
        self.act(selector, "value", json!({"text": file}));
    }

    fn post(&self, path: &str, body: Value) -> Value {
        send(self.lab, "POST", &format!("{}{path}", self.session), body).unwrap()
    }

    /// What each element that matches shows, with single blanks.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let script = "return [...document.querySelectorAll(arguments[0])].map((node) => node.innerText.split(/\\s+/).join(' ').trim())";
        let body = json!({"script": script, "args": [selector]});
        // This fails while the browser is between two pages.
        let texts = eventually(|| {
            send(self.lab, "POST", &format!("{}/execute/sync", self.session), body.clone())
        });
        serde_json::from_value(texts.unwrap()).unwrap()
    }

    /// The page may be drawn again between finding the element and acting on it.
    fn act(&self, selector: &str, action: &str, body: Value) {
        eventually(|| {
            let search = json!({"using": "css selector", "value": selector});
            let found = send(self.lab, "POST", &format!("{}/element", self.session), search)?;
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

    /// Script errors, and what the page's policy has blocked. A request that is refused is neither.
    pub fn errors(&self) -> Value {
        let log = self.post("/se/log", json!({"type": "browser"}));
        log.as_array().unwrap().iter().filter(|it| it["source"] != "network").cloned().collect()
    }

    /// Saves a picture of the page, if `UI_SCREENSHOTS` names a folder for that.
    pub fn screenshot(&self, name: &str) {
        let Some(folder) = std::env::var_os("UI_SCREENSHOTS") else { return };
        let encoded =
            send(self.lab, "GET", &format!("{}/screenshot", self.session), Value::Null).unwrap();
        let picture = BASE64_STANDARD.decode(encoded.as_str().unwrap()).unwrap();
        std::fs::write(Path::new(&folder).join(format!("{name}.png")), picture).unwrap();
    }
}

impl Drop for Browser<'_> {
    fn drop(&mut self) {
        if let Err(error) = send(self.lab, "DELETE", &self.session, Value::Null) {
            eprintln!("Chromium may be left running: {error}");
        }
    }
}
