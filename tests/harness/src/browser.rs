//! Headless Chromium, driven through the DevTools protocol on a pipe.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Command, Stdio},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Sandbox, skip, wait_for};

/// It reads commands from descriptor 3, and writes to 4.
const LAUNCH: &str = r#"exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#;
const NETWORK_CHANGED: &str = "net::ERR_NETWORK_CHANGED";
const FLAGS: [&str; 12] = [
    "--headless",
    "--remote-debugging-pipe",
    "--window-size=1280,800",
    // Its sandbox does not start as root, or in most containers.
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*",
];

/// One tab of a browser with a profile of its own.
pub struct Browser {
    child: Child,
    replies: BufReader<ChildStdout>,
    session: Option<String>,
    last_id: u64,
    faults: Vec<String>,
    requests: Vec<String>,
    /// Chromium drops its requests whenever an address of the machine changes, as it does when
    /// another test starts a container. The page repeats its own, but not those for its files.
    lacks_a_file: bool,
    _profile: TempDir,
}

impl Browser {
    /// None, and the test is skipped, without Chromium.
    #[track_caller]
    pub fn start(sandbox: &Sandbox) -> Option<Browser> {
        if Command::new("chromium").arg("--version").output().is_err() {
            skip("Chromium");
            return None;
        }
        let profile = TempDir::new_in(sandbox.root()).unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", LAUNCH, "sh"]).args(FLAGS).current_dir(profile.path());
        command.arg(format!("--user-data-dir={}", profile.path().display()));
        command.env("HOME", profile.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap());
        let mut browser = Browser {
            child,
            replies,
            session: None,
            last_id: 0,
            faults: vec![],
            requests: vec![],
            lacks_a_file: false,
            _profile: profile,
        };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"})).unwrap();
        let attach = json!({"targetId": tab["targetId"], "flatten": true});
        let session = browser.call("Target.attachToTarget", attach).unwrap();
        browser.session = session["sessionId"].as_str().map(str::to_owned);
        for method in ["Runtime.enable", "Log.enable", "Network.enable"] {
            browser.call(method, json!({})).unwrap();
        }
        Some(browser)
    }

    fn call(&mut self, method: &str, params: Value) -> Result<Value, Value> {
        self.last_id += 1;
        let mut message = json!({"id": self.last_id, "method": method, "params": params});
        if let Some(session) = &self.session {
            message["sessionId"] = session.as_str().into();
        }
        write!(self.child.stdin.as_mut().unwrap(), "{message}\0").unwrap();
        loop {
            let mut bytes = Vec::new();
            self.replies.read_until(0, &mut bytes).unwrap();
            assert_eq!(bytes.pop(), Some(0), "Chromium has exited");
            let mut reply: Value = serde_json::from_slice(&bytes).unwrap();
            if reply["id"] == self.last_id {
                return reply.get_mut("result").map(Value::take).ok_or(reply);
            }
            let details = &reply["params"];
            self.lacks_a_file |= details["errorText"] == NETWORK_CHANGED
                && (details["type"] == "Document" || details["type"] == "Script");
            if reply["method"] == "Network.requestWillBeSent" {
                self.requests.extend(details["request"]["url"].as_str().map(str::to_owned));
            }
            if reply["method"] == "Runtime.exceptionThrown"
                || details["type"] == "error"
                || details["entry"]["source"] == "security"
            {
                self.faults.push(details.to_string());
            }
        }
    }

    /// As a user does who clicks past the warning about a test server's certificate.
    pub fn accept_certificates(&mut self) {
        self.call("Security.setIgnoreCertificateErrors", json!({"ignore": true})).unwrap();
    }

    #[track_caller]
    pub fn open(&mut self, url: &str) {
        let opened = self.call("Page.navigate", json!({"url": url})).unwrap();
        assert!(
            opened.get("errorText").is_none_or(|text| text == NETWORK_CHANGED),
            "{url}: {opened}"
        );
    }

    /// Fails if the script throws, or while the tab is between two pages.
    pub fn evaluate(&mut self, script: &str) -> Result<Value, Value> {
        if std::mem::take(&mut self.lacks_a_file) {
            self.call("Page.reload", json!({})).inspect_err(|_| self.lacks_a_file = true)?;
        }
        let request = json!({"expression": script, "returnByValue": true, "awaitPromise": true});
        let mut outcome = self.call("Runtime.evaluate", request)?;
        match outcome.get("exceptionDetails") {
            Some(exception) => Err(exception.clone()),
            None => Ok(outcome["result"]["value"].take()),
        }
    }

    /// Waits until the texts of the elements that match satisfy `holds`.
    #[track_caller]
    pub fn wait_for_texts(&mut self, selector: &str, holds: impl Fn(&[String]) -> bool) {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        wait_for(&format!("the texts of `{selector}`"), || {
            let found = self.evaluate(&format!("{all}.map((element) => element.textContent)"))?;
            let texts: Vec<String> = serde_json::from_value(found).unwrap();
            if holds(&texts) {
                return Ok(());
            }
            let page = self.evaluate("document.body.innerText.slice(0, 1000)")?;
            Err(json!({"texts": texts, "page": page, "faults": self.faults}))
        });
    }

    /// Waits until exactly these texts match.
    #[track_caller]
    pub fn shows(&mut self, selector: &str, expected: &[&str]) {
        self.wait_for_texts(selector, |texts| texts == expected);
    }

    #[track_caller]
    pub fn mentions(&mut self, selector: &str, part: &str) {
        self.wait_for_texts(selector, |texts| texts.iter().any(|text| text.contains(part)));
    }

    /// Waits for the first element that matches, is not disabled, and has exactly this text.
    #[track_caller]
    pub fn click(&mut self, selector: &str, text: &str) {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let is_it = format!("(one) => one.textContent === {} && !one.disabled", json!(text));
        let script = format!("{all}.find({is_it}).click()");
        wait_for(&format!("{text:?} in `{selector}`"), || self.evaluate(&script));
    }

    /// Waits for a field, and gives it a value as typing or dragging would.
    #[track_caller]
    pub fn enter(&mut self, selector: &str, value: &str) {
        let script = format!(
            "Object.assign(document.querySelector({}), {{value: {}}})\
                .dispatchEvent(new Event('input', {{bubbles: true}}))",
            json!(selector),
            json!(value)
        );
        wait_for(&format!("the field `{selector}`"), || self.evaluate(&script));
    }

    /// The URLs that the tab has asked for since this was last called.
    pub fn take_requests(&mut self) -> Vec<String> {
        std::mem::take(&mut self.requests)
    }

    /// Exceptions, errors on the console, and breaches of the Content-Security-Policy so far.
    pub fn faults(&self) -> &[String] {
        &self.faults
    }
}

impl Drop for Browser {
    /// The sandbox ends whichever of its processes outlive this one.
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
