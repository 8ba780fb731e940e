//! The records of who has access, to stored bytes and back.

use std::net::IpAddr;

use fleet_model::{Credential, Enrolment};
use fleet_proto::{ROLES, meaning, number, records as pb};
use prost::Message;

use super::Damage;

pub(crate) fn encode_credential(credential: &Credential) -> Vec<u8> {
    let Credential { role, hash, created, expires, is_disabled } = credential.clone();
    pb::Credential { role: number(&ROLES, role), hash, created, expires, disabled: is_disabled }
        .encode_to_vec()
}

pub(crate) fn decode_credential(bytes: &[u8]) -> Result<Credential, Damage> {
    let pb::Credential { role, hash, created, expires, disabled } = Message::decode(bytes)?;
    Ok(Credential { role: meaning(&ROLES, role)?, hash, created, expires, is_disabled: disabled })
}

pub(crate) fn encode_revocation(at: u64) -> Vec<u8> {
    pb::Revocation { at }.encode_to_vec()
}

pub(crate) fn decode_revocation(bytes: &[u8]) -> Result<u64, Damage> {
    Ok(pb::Revocation::decode(bytes)?.at)
}

pub(crate) fn encode_enrolment(enrolment: &Enrolment) -> Vec<u8> {
    let Enrolment { is_control, public_key, address, hostname, expires, joined, feature_level } =
        enrolment.clone();
    pb::Enrolment {
        control: is_control,
        public_key,
        address: address.to_string(),
        hostname,
        expires,
        joined,
        feature_level: feature_level.number(),
    }
    .encode_to_vec()
}

pub(crate) fn decode_enrolment(bytes: &[u8]) -> Result<Enrolment, Damage> {
    let pb::Enrolment { control, public_key, address, hostname, expires, joined, feature_level } =
        Message::decode(bytes)?;
    Ok(Enrolment {
        is_control: control,
        public_key,
        address: address.parse()?,
        hostname,
        expires,
        joined,
        feature_level: fleet_model::FeatureLevel::from_stored(feature_level),
    })
}

pub(crate) fn encode_control(address: IpAddr) -> Vec<u8> {
    pb::Control { address: address.to_string() }.encode_to_vec()
}

pub(crate) fn decode_control(bytes: &[u8]) -> Result<IpAddr, Damage> {
    Ok(pb::Control::decode(bytes)?.address.parse()?)
}
