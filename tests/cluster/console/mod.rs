//! The console, in a real browser and on a real cluster.

mod access;
mod operating;
mod showing;

use std::io::{BufRead, BufReader};

use crate::browser::{Browser, Process};
use crate::harness::Cluster;

const CONSOLE: &str = "https://10.77.0.1:49153/ui/";

/// It logs a request now and then, holds some memory, and fails while a file says so.
const API: &str = r#"import os, random, sys, time
held = b"x" * (40 << 20)
while not os.path.exists(f"/shared/break-{sys.argv[1]}"):
    sum(range(random.randrange(100_000, 900_000)))
    print(f"GET /cart/{random.randrange(9999)} 200", flush=True)
    time.sleep(0.4)
sys.exit("cannot open the catalogue: permission denied")
"#;

impl Cluster {
    /// Three hosts that run the stack `shop`, of three instances and a job.
    fn with_shop() -> Self {
        let hosts = ["a", "b", "c"]
            .map(|zone| format!("agent_ttl=60\nmetadata=az={zone}\nresources=memory=8G,cpu=4"));
        let c = Self::joined(&hosts.each_ref().map(String::as_str));
        c.on(1, "printf hunter2 | fleetctl secret set password");
        c.share("api.py", API).unwrap();
        c.share(
            "api@.service.j2",
            "[Unit]\nDescription=The shop's API\n\n[Service]\nEnvironment=VERSION={{ version }}\n\
             ExecStart=python3 /run/fleet/files/%n/api.py %i\n\n\
             [X-Fleet]\nFile=api.py\nSecret=password\nPort=http\nResources=memory=128M cpu=0.25\n",
        )
        .unwrap();
        c.file(
            "backup",
            "[Service]\nExecStart=/bin/echo saved 3 tables\n[X-Fleet]\nSchedule=2099-01-01\n",
        );
        c.write_shop("1.0", "auto");
        c.on(
            1,
            "cd /shared && fleetctl apply shop.toml --commit 4be19c2 --message 'Open the shop'",
        );
        c
    }

    fn write_shop(&self, version: &str, promote: &str) {
        let text = format!(
            "name = 'shop'\n[vars]\nversion = '{version}'\n[update]\nmin_healthy = '0.2s'\npromote = '{promote}'\n\
             [[group]]\nname = 'api'\nunit = 'api@.service.j2'\ncount = 3\n\
             [[group]]\nname = 'backup'\nunit = 'backup.service'\n"
        );
        self.share("shop.toml", text).unwrap();
    }

    /// Starts `fleetctl ui`, and returns the link that it prints.
    fn serve_console(&self) -> (Process, String) {
        let mut ui = Process(self.spawn_ctl("ui"));
        let link = BufReader::new(ui.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        (ui, link)
    }
}

impl Browser<'_> {
    fn go(&self, page: &str) {
        self.visit(&format!("{CONSOLE}{page}"));
    }

    /// Presses an action's button, finds `effect` in its dry run, and confirms it.
    #[track_caller]
    fn take(&self, action: &str, effect: &str) {
        self.click(&format!("[data-action={action}]"));
        self.confirm(action, effect);
    }

    #[track_caller]
    fn confirm(&self, action: &str, effect: &str) {
        self.sees("#dry-run", effect);
        self.click("#confirm");
        self.sees("#done", &format!("The request to {action} is stored"));
    }
}
