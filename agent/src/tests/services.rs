//! Gates and withdrawals, as the diff and the report see them.

use std::time::Duration;

use fleet_model::{EndpointState, Nonce, OfferState};

use super::host::{Host, V1, V2, name};
use crate::diff::{Action, Step};
use crate::state::{Health, MIN_ACTIVE_TIME, Withdrawal};

const WEB: &str = "[Service]\nExecStart=/bin/one\n[X-Fleet]\nProvides=web\n";
const DELAY: Duration = Duration::from_secs(2);
const STOP: Option<Action> = Some(Action::Take(Step::Stop));

impl Host {
    fn withdrawal(&mut self, short: &str) -> &mut Withdrawal {
        let begun = Withdrawal::begin(Nonce(7), DELAY, self.now);
        self.state.discovery.withdrawals.entry(name(short)).or_insert(begun)
    }

    fn ability(&self, short: &str) -> OfferState {
        self.state.ability_to_serve(&self.state.installed[&name(short)], self.now)
    }
}

fn withdrawn(token: u64) -> EndpointState {
    EndpointState::Withdrawn { token: Nonce(token), unconfirmed: None }
}

#[test]
fn an_instance_stops_only_after_its_own_withdrawal_and_the_delay() {
    let mut host = Host::new();
    host.has("web", WEB, "active");
    let now = host.now;
    host.withdrawal("web").observe(Some(&withdrawn(6)), now);
    host.now += DELAY;
    assert_eq!(host.next("web"), Some(Action::Withdraw));

    host.withdrawal("web").observe(Some(&withdrawn(7)), now + DELAY);
    assert_eq!(host.next("web"), Some(Action::Withdraw));
    host.now += DELAY;
    assert_eq!(host.next("web"), STOP);
}

#[test]
fn a_leader_that_does_not_answer_delays_a_stop_for_a_bounded_time() {
    let mut host = Host::new();
    host.has("web", WEB, "active");
    let overdue = host.now + Duration::from_secs(15);
    host.withdrawal("web").give_up_if_overdue(overdue);
    host.now = overdue + DELAY;
    assert_eq!(host.next("web"), STOP);
    assert_eq!(host.withdrawal("web").unconfirmed().unwrap(), "the cluster's leader");
}

#[test]
fn an_instance_that_is_not_ready_stops_at_once() {
    let mut host = Host::new();
    host.has("web", WEB, "active").health = Health::Failing("why".into());
    assert_eq!(host.next("web"), STOP);
}

#[test]
fn what_an_instance_needs_is_stopped_after_its_withdrawal() {
    let mut host = Host::new();
    host.has("sidecar", V1, "active");
    host.has("unrelated", V1, "active");
    host.has("web", &format!("{WEB}MachineOf=sidecar.service\n"), "active");
    assert_eq!(host.next("sidecar"), Some(Action::WaitForWithdrawalOf(name("web"))));
    assert_eq!(host.next("unrelated"), STOP);
}

#[test]
fn unchecked_health_is_unknown_after_an_adoption_or_a_reload_and_unready_after_a_start() {
    let mut host = Host::new();
    let now = host.now;
    let text = format!("{WEB}HealthCheck=exec:true\n");
    host.has("adopted", &text, "active");
    host.has("reloaded", &text, "active").mark_switched(now);
    host.has("started", &text, "active").changed_at = Some(now);
    host.now += MIN_ACTIVE_TIME;
    let abilities = ["adopted", "reloaded", "started"].map(|unit| host.ability(unit));
    assert_eq!(abilities, [OfferState::Unknown, OfferState::Unknown, OfferState::Unready]);
}

#[test]
fn a_closed_gate_holds_a_start_and_a_replacement_but_no_plain_stop() {
    let mut host = Host::new();
    host.has_unstarted("new", V1);
    host.has("replaced", V1, "active");
    host.want("replaced", V2);
    host.is_prepared("replaced");
    host.has("destroyed", V1, "active");
    for unit in ["new", "replaced", "destroyed"] {
        host.state.discovery.closed_gates.insert(name(unit), "why".into());
    }
    let held = Some(Action::WaitAtGate("why".into()));
    assert_eq!(
        ["new", "replaced", "destroyed"].map(|it| host.next(it)),
        [held.clone(), held, STOP]
    );
}

#[test]
fn a_unit_at_its_gate_does_not_hold_up_the_unit_beside_it_that_it_waits_for() {
    let mut host = Host::new();
    host.has_unstarted("db", V1);
    host.want("app", "[X-Fleet]\nMachineOf=db.service\nWaitFor=db.service\nLiveFile=a.j2\n");
    host.state.discovery.closed_gates.insert(name("app"), "why".into());
    assert_eq!(host.next("db"), Some(Action::Take(Step::Start)));
}

#[test]
fn a_socket_is_withdrawn_before_its_service_is_replaced() {
    let socket = "[Socket]\nListenStream=80\n[X-Fleet]\nPort=http=80\n";
    for state in ["active", "inactive"] {
        let mut host = Host::new();
        host.has("web.socket", socket, "active");
        host.want("web.socket", socket);
        host.has("web", V1, state);
        host.want("web", V2);
        host.is_prepared("web");
        assert_eq!(host.next("web.socket"), Some(Action::Withdraw));
        assert_eq!(host.next("web"), Some(Action::WaitForWithdrawalOf(name("web.socket"))));
    }
}

#[test]
fn an_instance_that_keeps_crashing_is_ready_only_once_it_has_stayed_up() {
    let mut host = Host::new();
    let crashed_at = [host.now, host.now + Duration::from_secs(100)];
    let unit = host.has("web", WEB, "active");
    unit.runs.crashes.record(1, crashed_at[0]);
    unit.runs.crashes.record(2, crashed_at[1]);
    unit.changed_at = Some(crashed_at[1]);
    host.now = crashed_at[1] + Duration::from_secs(9);
    assert_eq!(host.ability("web"), OfferState::Unready);
    host.now += Duration::from_secs(1);
    assert_eq!(host.ability("web"), OfferState::Ready);
}
