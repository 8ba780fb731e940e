//! Secrets: how they reach a unit, where they never are, how they change, and who may touch them.

use anyhow::Context;
use fleet_lab::{assert_transcript, eventually};

use crate::harness::{Cluster, SLEEP, assert_has, becomes};

const QUICKLY: &str = "--min-healthy 0.3s";

/// It fails if its password is `wrong`.
const CHECKS_PASSWORD: &str = "[Service]\nDynamicUser=yes\nDescription={{ version }}\n\
    ExecStart=/bin/sh -c '! grep -q wrong $CREDENTIALS_DIRECTORY/pw && exec sleep infinity'\n\
    [X-Fleet]\nSecret=pw env=PW\n";

impl Cluster {
    /// Does what the operator of a cluster with its own etcd must.
    pub fn give_every_host_a_key(&self) {
        let key = self.ctl("secret key generate");
        for host in &self.hosts {
            host.write("/etc/fleet/secret.key", &key).unwrap();
        }
    }

    /// Sets a secret, and waits until it is in force.
    #[track_caller]
    pub fn set_secret(&self, name: &str, value: &str) {
        self.share("value", value).unwrap();
        self.ctl(&format!("secret set {name} value {QUICKLY}"));
        self.in_shared("rm value");
    }

    /// A variable of the unit's running process.
    fn variable_of(&self, unit: &str, name: &str) -> String {
        // A process has its variables only once systemd has executed the program.
        let read = || {
            let pid = self.hosts_of(unit).first().and_then(|&host| self.pid(host, unit));
            let all =
                std::fs::read_to_string(format!("/proc/{}/environ", pid.context("no process")?))?;
            let value = all.split('\0').find_map(|pair| pair.strip_prefix(&format!("{name}=")));
            Ok(value.context("no such variable")?.to_owned())
        };
        eventually(read).unwrap()
    }
}

fn write_stack(c: &Cluster) {
    c.share("web@.service.j2", CHECKS_PASSWORD.replace("Description=", "Environment=V=")).unwrap();
    let once = "[Service]\nType=oneshot\nExecStart=/bin/sh -c 'echo ran >>/shared/runs'\n";
    c.file("migrate", &format!("{once}[X-Fleet]\nSecret=pw\n"));
    let stack = "name = 'shop'\nvars = { version = 1, db_password = '' }\nupdate = { min_healthy = '0.3s' }\n\
                 [[group]]\nname = 'migrate'\nunit = 'migrate.service'\n\
                 [[group]]\nname = 'web'\nunit = 'web@.service.j2'\ncount = 3\n";
    c.share("shop.toml", stack).unwrap();
}

fn passwords(c: &Cluster) -> [String; 3] {
    ["web@1", "web@2", "web@3"].map(|unit| c.variable_of(unit, "PW"))
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_value_reaches_its_unit_whole_and_is_in_the_clear_nowhere_else() {
    let c = Cluster::bare(&["verbosity=1"; 3]);
    let [_, worker] = c.init();
    c.on(2, &worker);
    c.on(3, &worker);
    let marker = "needle7c1f";
    let awkward = format!(" {marker} \"a\\\" 'b' $HOME `id` %n #\\\n\tü ");
    c.set_secret("text", &format!("{awkward}\n"));
    c.in_shared(&format!("(echo {marker}; head -c 60000 /dev/urandom) >bytes"));
    c.on(1, "fleetctl secret set bytes </shared/bytes");
    for (unit, user) in [("named", "User=nobody"), (r"dynamic@a\x2db", "DynamicUser=yes")] {
        let copy = "ExecStartPre=/bin/sh -c 'sha256sum <$CREDENTIALS_DIRECTORY/bytes'";
        let options = "MachineID=22222222\nSecret=bytes text env=TEXT\nValidate=test -s $CREDENTIALS_DIRECTORY/text";
        c.file(unit, &format!("{SLEEP}{user}\n{copy}\n[X-Fleet]\n{options}\n"));
        c.ctl(&format!("start {unit}"));
        assert_eq!(c.variable_of(unit, "TEXT"), awkward);
        let digest = c.in_shared("sha256sum <bytes");
        becomes(true, || c.on(2, "journalctl --output cat").contains(&digest));
    }
    c.in_shared("rm bytes");

    for command in
        ["backup -", "snapshot", "events", "secret list --json", "cat named", "status named"]
    {
        assert!(!c.ctl(command).contains(marker), "{command}");
    }
    let search = format!(
        "(journalctl; systemctl show '*'; systemctl cat named) 2>&1 | grep -c {marker}; \
         grep -rlsa {marker} /var /etc /root /tmp /run/fleet /run/systemd/system /run/systemd/transient | \
         grep -v ^/run/fleet/secrets/; ls /run/fleet/secrets /var/lib/fleet/secret.key 2>/dev/null | wc -l"
    );
    // Only the control host has the key, and only the units' own machine has their folders.
    assert_eq!([1, 2, 3].map(|host| c.on(host, &search)), ["0\n1\n", "0\n3\n", "0\n0\n"]);
    c.fails_on(2, "setpriv --reuid nobody cat /run/fleet/secrets/named.service/text");

    // A worker is given the secrets of its own units, and of no others.
    let ask = |host| {
        let key =
            c.etcd_as(1, 1, "get --prefix --keys-only /_coreos.com/fleet/~secret/text/").stdout;
        let generation = key.trim().rsplit('/').next().unwrap().parse().unwrap();
        let request = fleet_proto::workers::FetchInputsRequest {
            unit: "named.service".into(),
            files: Vec::new(),
            secrets: [("text".into(), generation)].into(),
        };
        c.call_as_host(host, async |mut stub| stub.fetch_inputs(request).await)
    };
    assert_has(&String::from_utf8_lossy(&ask(2).unwrap().secrets["text"]), marker);
    assert_eq!(ask(3).unwrap_err().code(), tonic::Code::PermissionDenied);
    let keys = fleet_proto::v1::SecretKeys::default();
    let refused = c.call_as_host(2, async |mut stub| stub.exchange_secret_keys(keys).await);
    assert_eq!(refused.unwrap_err().code(), tonic::Code::PermissionDenied);

    c.host(1).power_off().unwrap();
    c.host(2).power_off().unwrap();
    c.host(2).power_on().unwrap();

    assert_eq!(c.variable_of("named", "TEXT"), awkward);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_new_value_rolls_through_canaries_and_no_undo_brings_the_old_one_back() {
    let c = Cluster::boot(&["resync_interval=1"; 2]);
    write_stack(&c);
    let t = c.transcript();
    t.fails("secret set pw --generate");
    c.give_every_host_a_key();
    t.fails("apply shop.toml");
    t.fails("secret set pw hunter2");
    t.fails("secret set pw /dev/null");
    t.fails("secret set pw /dev/zero");
    c.set_secret("pw", "first");
    c.ctl("apply shop.toml");
    assert_has(
        &c.try_ctl("apply shop.toml --set version=2 --set db_password=x").stderr,
        "fleetctl secret set",
    );
    t.fails("secret delete pw");

    let before = c.workloads();
    c.share("value", "first").unwrap();
    t.succeeds("secret set pw value");
    c.share("value", "wrong").unwrap();
    assert_has(&c.ctl_fails("secret set pw value"), "the new value of pw is not in force");
    assert_eq!(passwords(&c), ["first"; 3]);
    assert_eq!(c.workloads().iter().filter(|it| !before.contains(it)).count(), 1);

    c.set_secret("pw", "second");
    assert_eq!(passwords(&c), ["second"; 3]);
    t.succeeds("secret list");
    c.ctl("rollout undo shop");
    assert_eq!(c.variable_of("web@1", "V"), "1");
    assert_eq!(passwords(&c), ["second"; 3]);
    assert_eq!(c.shared_text("runs"), "ran\n");

    becomes(1, || c.keys("~secret/").len());
    becomes("1\n", || c.on(1, "ls /var/lib/fleetd/sealed | wc -l"));
    c.ctl("stack delete shop");
    t.succeeds("secret delete pw");
    assert_eq!(c.keys("~secret/").len(), 0);
    becomes("", || c.on(1, "find /run/fleet/secrets /var/lib/fleetd/sealed -mindepth 1 || true"));
    assert_transcript!(t);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn the_key_is_on_every_control_host_can_be_rotated_and_restores_a_backup_on_new_hosts() {
    let c = Cluster::bare(&[""; 3]);
    let [control, _] = c.init();
    c.on(2, &control);
    c.set_secret("pw", "first");
    c.on(3, &control);
    let key_on = |host| c.on(host, "cat /var/lib/fleet/secret.key");
    assert_eq!([2, 3].map(key_on), [1, 1].map(key_on));
    assert_eq!(c.on(3, "stat --format %a /var/lib/fleet/secret.key"), "600\n");
    c.in_shared("echo one >a.conf");
    c.unit("web", "Secret=pw env=PW\nFile=a.conf");
    c.ctl("start web");
    let running = c.workloads();
    c.ctl("secret key export old.key");

    c.on(3, "systemctl kill --signal STOP fleet");
    assert_has(&c.ctl_fails("rotate secret-key"), "10.77.0.3");
    c.on(3, "systemctl kill --signal CONT fleet");
    assert_eq!(key_on(2).lines().count(), 1);
    assert_has(&c.ctl("rotate secret-key"), "values encrypted anew: 1");
    assert_eq!([2, 3].map(key_on), [1, 1].map(key_on));
    assert_eq!(c.workloads(), running);

    // A control host that has lost the key asks the others.
    c.on(2, "rm /var/lib/fleet/secret.key");
    c.unit("other", "Secret=pw\nMachineID=22222222");
    c.ctl("start other");
    c.ctl("destroy other");
    c.ctl("backup backup.jsonl");
    c.ctl("secret key export new.key");

    let new = Cluster::bare(&[""]);
    for file in ["backup.jsonl", "old.key", "new.key"] {
        new.share(file, c.shared_text(file)).unwrap();
    }
    drop(c);
    new.init();
    new.ctl("secret key import old.key");
    assert_has(&new.ctl_fails("restore backup.jsonl"), "lacks the key of the secret pw");
    new.ctl("secret key import new.key");
    assert_eq!(new.try_ctl("restore --dry-run backup.jsonl").stderr.matches("key of").count(), 0);
    new.ctl("restore --force backup.jsonl");
    eventually(|| new.host(1).run("systemctl is-active web")).unwrap();
    assert_eq!(new.variable_of("web", "PW"), "first");
    assert_eq!(new.on(1, "cat /run/fleet/files/web.service/a.conf"), "one\n");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_deployer_uses_and_sets_only_its_own_stacks_secrets() {
    let c = Cluster::bare(&[""; 2]);
    c.init();
    c.on(2, &format!("fleetd join {}", c.ctl("join-token --metadata team=shop").trim()));
    c.ctl("credential issue ci ci.json --role deployer --stack shop --machines team=shop");
    write_stack(&c);
    c.ctl("secret set pw --generate");
    c.ctl("secret set mail --generate --stack mail");

    let ci = "--credential ci.json --endpoint https://10.77.0.1:49153";
    let t = c.transcript();
    for refused in [
        "apply shop.toml",
        "secret set pw --generate",
        "secret set mail --generate",
        "secret set new --generate --stack mail",
        "secret delete mail",
        "secret assign pw shop",
        "secret key export -",
    ] {
        t.fails(&format!("{ci} {refused}"));
    }
    t.succeeds(&format!("{ci} secret set own --generate"));
    t.succeeds(&format!("{ci} secret list"));
    t.note("Nor does an admin hand a team a secret by applying its files, or by taking its name.");
    t.fails("apply shop.toml --machines team=shop");
    t.fails("secret set own --generate");

    t.succeeds("secret assign pw shop");
    c.ctl(&format!("{ci} apply shop.toml"));
    let generated = c.variable_of("web@1", "PW");
    c.ctl(&format!("{ci} secret set pw --generate"));
    assert_eq!(generated.len(), 32);
    assert_ne!(c.variable_of("web@1", "PW"), generated);
    t.fails("secret assign pw");
    assert_transcript!(t);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_value_that_is_typed_at_a_terminal_is_asked_for_twice_and_not_shown() {
    let c = Cluster::boot(&[""]);
    c.give_every_host_a_key();
    // The terminal would show whatever is typed before the prompt has turned its echo off. It hands
    // its output over in pieces, and reading it fails once the last has been read.
    let typist = "import contextlib, os, pty, sys, termios\n\
        pid, terminal = pty.fork()\n\
        if pid == 0: os.execlp('fleetctl', 'fleetctl', 'secret', 'set', 'pw')\n\
        shown = b''\n\
        for prompts, value in enumerate(sys.argv[1:], 1):\n\
        \x20   while shown.count(b': ') < prompts: shown += os.read(terminal, 999)\n\
        \x20   while termios.tcgetattr(terminal)[3] & termios.ECHO: pass\n\
        \x20   os.write(terminal, value.encode() + b'\\n')\n\
        with contextlib.suppress(OSError):\n\
        \x20   while piece := os.read(terminal, 999): shown += piece\n\
        os.waitpid(pid, 0)\n\
        print(shown)\n";
    c.share("typist", typist).unwrap();
    assert_has(&c.on(1, "python3 /shared/typist hunter2 hunter3"), "the two differ");
    let shown = c.on(1, "python3 /shared/typist hunter2 hunter2");
    assert!(shown.contains("is in force") && !shown.contains("hunter"), "{shown}");
    c.unit("web", "Secret=pw env=PW");
    c.ctl("start web");
    assert_eq!(c.variable_of("web", "PW"), "hunter2");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn secrets_whose_key_is_lost_are_named_and_can_be_set_anew() {
    let c = Cluster::bare(&[""]);
    c.init();
    c.set_secret("a", "old a");
    c.set_secret("b", "old b");
    c.unit("two", "Secret=a env=A b env=B");
    c.ctl("start two");
    c.ctl("backup backup.jsonl");
    c.ctl("secret key export saved.key");
    assert_has(&c.ctl_fails("backup saved.key"), "is no backup");

    let new = Cluster::bare(&[""]);
    new.share("backup.jsonl", c.shared_text("backup.jsonl")).unwrap();
    drop(c);
    new.init();
    new.ctl("restore --force backup.jsonl");
    let states = || new.ctl("secret list --no-legend --fields state");
    assert_eq!(states(), "locked\nlocked\n");
    assert_has(&new.try_ctl("doctor").stdout, "2 cannot be decrypted");

    new.set_secret("a", "new a");
    new.set_secret("b", "new b");
    assert_eq!(["A", "B"].map(|name| new.variable_of("two", name)), ["new a", "new b"]);
    assert_eq!(states(), "in-force\nin-force\n");
}
