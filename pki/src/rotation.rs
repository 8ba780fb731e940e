//! What a rotation does to one host's files. Each step can be cut short, and then be taken again.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};

use fleet_model::{Enrolment, MachineId, Rotation, RotationPosition, RotationStep};
use rcgen::{KeyPair, PublicKeyData};

use crate::authority::{Authority, key_digest, signing_request};
use crate::certificate::{CertifiedHost, certifies_key, split_certificates};
use crate::error::{Error, FileError};
use crate::files::{
    PRIVATE, PUBLIC, read, read_if_present, remove_if_present, rename_if_present, write_atomically,
};
use crate::identity::{Identity, load_key, load_or_create_key};

/// rustls follows a chain of at most six certificates between a host's and one that it trusts.
const MAX_LINKS: usize = 5;

/// Two signing requests in PEM, with which a worker asks to have a new key certified.
pub struct ReplacementRequest {
    /// This is signed by the present key, and names the new one.
    pub present: String,
    pub replacement: String,
}

/// The authorities.
impl Identity {
    fn rotation_file(&self) -> PathBuf {
        self.0.join("rotation")
    }

    /// The folder for the keys of authorities that do not sign yet.
    fn candidates_folder(&self) -> PathBuf {
        self.0.join("candidates")
    }

    /// The rotation whose step this host has last taken.
    pub fn rotation(&self) -> Result<Option<Rotation>, Error> {
        let file = self.rotation_file();
        let parsed = read_if_present(&file)?.map(|text| serde_json::from_str(&text));
        parsed.transpose().map_err(Error::in_file(file))
    }

    pub fn store_rotation(&self, rotation: &Rotation) -> Result<(), Error> {
        let file = self.rotation_file();
        write_atomically(
            &file,
            &serde_json::to_string(rotation).map_err(Error::in_file(&file))?,
            PUBLIC,
        )
    }

    /// Has a host that joins take the cluster's present step, whatever it has taken before.
    pub fn forget_rotation(&self) -> Result<(), Error> {
        remove_if_present(&self.rotation_file())
    }

    /// The certificates in PEM that lead from this host's authority to earlier ones.
    pub fn links(&self) -> Result<String, Error> {
        Ok(read_if_present(&self.links_file())?.unwrap_or_default())
    }

    pub fn store_links(&self, links: &str) -> Result<(), Error> {
        if links.is_empty() {
            return remove_if_present(&self.links_file());
        }
        write_atomically(&self.links_file(), links, PUBLIC)
    }

    /// Makes a new authority, keeps its key, and returns the rotation that would bring it in.
    pub fn propose_rotation(&self, began: u64) -> Result<Rotation, Error> {
        let present = self.require_authority()?;
        let next = Authority::generate()?;
        self.store_candidate(&next.certificate, &next.key)?;

        // The links to a candidate that is given up lead nowhere, so the list goes on from the one
        // to the present authority.
        let key = KeyPair::from_pem(&present.key)?;
        let known = split_certificates(&self.links()?);
        let earlier = known.into_iter().skip_while(|link| !certifies_key(link, &key));
        let links = [present.link_to(&next)?].into_iter().chain(earlier).take(MAX_LINKS);
        Ok(Rotation {
            position: RotationPosition { began, step: RotationStep::Trust },
            is_finished: false,
            authority: next.certificate,
            previous: present.certificate,
            links: links.collect(),
        })
    }

    /// Keeps the key of an authority that is to sign later. Each has a file of its own, so that a
    /// proposal which has lost cannot overwrite the only copy of one that has won.
    pub fn store_candidate(&self, authority: &str, key: &str) -> Result<(), Error> {
        let pair = KeyPair::from_pem(key)?;
        let file = self.candidates_folder().join(key_digest(&pair.subject_public_key_info()));
        if !certifies_key(authority, &pair) {
            return Err(Error::in_file(file)(FileError::OtherKey));
        }
        write_atomically(&file, key, PRIVATE)
    }

    /// The key in PEM of that authority, if this host has it.
    pub fn key_of(&self, authority: &str) -> Result<Option<String>, Error> {
        for file in self.candidates()?.into_iter().chain([self.authority_key_file()]) {
            let Some(key) = read_if_present(&file)? else { continue };
            // A temporary file that a crash has left may hold half a key.
            if KeyPair::from_pem(&key).is_ok_and(|pair| certifies_key(authority, &pair)) {
                return Ok(Some(key));
            }
        }
        Ok(None)
    }

    fn candidates(&self) -> Result<Vec<PathBuf>, Error> {
        let folder = self.candidates_folder();
        if !folder.exists() {
            return Ok(Vec::new());
        }
        let list = || -> std::io::Result<_> {
            fs::read_dir(&folder)?.map(|entry| Ok(entry?.path())).collect()
        };
        list().map_err(Error::in_file(&folder))
    }

    /// Signs with that authority from now on, and destroys the key of every other.
    pub fn sign_with(&self, authority: &str) -> Result<(), Error> {
        let missing = || Error::in_file(self.candidates_folder())(FileError::Missing);
        self.store_authority_key(&self.key_of(authority)?.ok_or_else(missing)?)?;
        self.candidates()?.iter().try_for_each(|file| remove_if_present(file))
    }

    /// Trusts the rotation's authorities, besides any that this host trusts already.
    pub fn trust_too(&self, rotation: &Rotation) -> Result<(), Error> {
        let mut trusted = self.trusted()?;
        for authority in [rotation.signer(), &rotation.authority] {
            if !trusted.iter().any(|known| known == authority) {
                trusted.push(authority.into());
            }
        }
        self.store_trusted(&trusted)
    }
}

/// The host's own keys. A new key and its certificate wait beside the old ones, and are then renamed.
impl Identity {
    /// Whether this host's certificate comes from that authority.
    pub fn is_certified_by(&self, authority: &str) -> Result<bool, Error> {
        Ok(CertifiedHost::verified(&read(&self.certificate_file())?, authority).is_some())
    }

    /// Makes a worker's next key, unless it has been made already.
    pub fn request_replacement(&self) -> Result<ReplacementRequest, Error> {
        let next = load_or_create_key(&waiting(&self.key_file()))?;
        Ok(ReplacementRequest {
            present: signing_request(&load_key(&self.key_file())?, Some(&next))?,
            replacement: signing_request(&next, None)?,
        })
    }

    /// Puts the next key in place, with this certificate.
    pub fn replace_key(&self, certificate: &str) -> Result<(), Error> {
        let next = waiting(&self.key_file());
        if !certifies_key(certificate, &load_key(&next)?) {
            return Err(Error::in_file(next)(FileError::OtherKey));
        }
        write_atomically(&waiting(&self.certificate_file()), certificate, PUBLIC)?;
        self.finish_replacement()
    }

    /// Replaces the keys of a control host and of its etcd member. `present` is its enrolment.
    pub fn replace_control_keys(
        &self,
        machine: &MachineId,
        present: &Enrolment,
    ) -> Result<(), Error> {
        let authority = self.require_authority()?;

        let next_etcd_file = waiting(&self.etcd_key_file());
        let etcd_key = load_or_create_key(&next_etcd_file)?;
        give_same_owner(&next_etcd_file, &self.etcd_key_file())
            .map_err(Error::in_file(&next_etcd_file))?;
        let etcd_certificate =
            authority.certify_etcd(&etcd_key, present.address, present.expires)?;
        write_atomically(&waiting(&self.etcd_certificate_file()), &etcd_certificate, PUBLIC)?;

        let next = Enrolment {
            public_key: load_or_create_key(&waiting(&self.key_file()))?.subject_public_key_info(),
            lineage: Some(present.next_lineage(machine)),
            ..present.clone()
        };
        self.replace_key(&authority.certify(machine, &next)?)
    }

    /// Puts in place each next key that has its certificate. A key and a certificate cannot be renamed
    /// together, so the daemon also calls this when it starts.
    pub fn finish_replacement(&self) -> Result<(), Error> {
        // The host's certificate comes last, because it says that the step has been taken.
        for (key, certificate) in [
            (self.etcd_key_file(), self.etcd_certificate_file()),
            (self.key_file(), self.certificate_file()),
        ] {
            if waiting(&certificate).exists() {
                rename_if_present(&waiting(&key), &key)?;
                rename_if_present(&waiting(&certificate), &certificate)?;
            }
        }
        Ok(())
    }
}

/// Where the next version of a file waits.
fn waiting(file: &Path) -> PathBuf {
    let mut name = file.as_os_str().to_owned();
    name.push(".next");
    name.into()
}

fn give_same_owner(file: &Path, model: &Path) -> std::io::Result<()> {
    let metadata = fs::metadata(model)?;
    chown(file, Some(metadata.uid()), Some(metadata.gid()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::authority::Applicant;

    const FAR_OFF: u64 = 4_000_000_000;

    fn machine() -> MachineId {
        "m".parse().unwrap()
    }

    fn control_host(folder: &Path) -> (Identity, Enrolment) {
        let identity = Identity(folder.into());
        identity.create_authority().unwrap();
        let address = [10, 0, 0, 1].into();
        let enrolment = identity.certify_control(&machine(), "m", address, FAR_OFF).unwrap();
        (identity, enrolment)
    }

    /// Returns the host's new certificate.
    fn rotate(identity: &Identity) -> CertifiedHost {
        let rotation = identity.propose_rotation(1).unwrap();
        identity.trust_too(&rotation).unwrap();
        identity.store_links(&rotation.links).unwrap();
        identity.sign_with(&rotation.authority).unwrap();
        let present =
            identity.control_enrolment("m", identity.address().unwrap(), FAR_OFF).unwrap();
        identity.replace_control_keys(&machine(), &present).unwrap();
        assert!(!identity.is_certified_by(&rotation.previous).unwrap());
        CertifiedHost::verified(&identity.certificate().unwrap().unwrap(), &rotation.authority)
            .unwrap()
    }

    #[test]
    fn a_later_key_claims_an_enrolment_and_an_earlier_or_a_foreign_one_does_not() {
        let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let (identity, joined) = control_host(folders[0].path());
        let [second, third] = [(); 2].map(|()| rotate(&identity));

        let latest = third.claim(&joined).unwrap();
        assert_eq!(latest.public_key, third.public_key);
        assert_eq!(latest.fingerprint(&machine()), joined.fingerprint(&machine()));
        assert_eq!(second.claim(&latest), None);

        let (_, joined_again) = control_host(folders[1].path());
        assert_eq!(third.claim(&joined_again), None);
    }

    #[test]
    fn the_links_leave_out_a_candidate_that_was_given_up_and_are_bounded() {
        let folder = tempfile::tempdir().unwrap();
        let (identity, _) = control_host(folder.path());
        for rotations in 1..=MAX_LINKS + 1 {
            identity.store_links(&identity.propose_rotation(1).unwrap().links).unwrap();
            rotate(&identity);
            let links = split_certificates(&identity.links().unwrap());
            assert_eq!(links.len(), rotations.min(MAX_LINKS));
        }
        assert_eq!(identity.candidates().unwrap(), [""; 0].map(PathBuf::from));
    }

    #[test]
    fn a_replacement_that_is_cut_short_is_finished_or_has_not_begun() {
        let folder = tempfile::tempdir().unwrap();
        let (identity, joined) = control_host(folder.path());
        let request = identity.request_replacement().unwrap();
        let has_its_key = || {
            let key = load_key(&identity.key_file()).unwrap();
            certifies_key(&identity.certificate().unwrap().unwrap(), &key)
        };
        identity.finish_replacement().unwrap();
        assert!(has_its_key());

        let public_key = Applicant::of(&request.replacement).unwrap().public_key;
        let authority = identity.require_authority().unwrap();
        let certificate =
            authority.certify(&machine(), &Enrolment { public_key, ..joined }).unwrap();
        fs::write(waiting(&identity.certificate_file()), certificate).unwrap();
        fs::rename(waiting(&identity.key_file()), identity.key_file()).unwrap();
        assert!(!has_its_key());
        identity.finish_replacement().unwrap();
        assert!(has_its_key());
    }

    #[test]
    fn a_request_endorses_only_the_key_that_it_names() {
        let folder = tempfile::tempdir().unwrap();
        let (identity, _) = control_host(folder.path());
        let request = identity.request_replacement().unwrap();
        let applicant = |request: &str| Applicant::of(request).unwrap();
        let stranger = signing_request(&KeyPair::generate().unwrap(), None).unwrap();

        assert!(applicant(&request.present).endorses(&applicant(&request.replacement)));
        assert!(!applicant(&request.present).endorses(&applicant(&stranger)));
        let renewal = identity.signing_request().unwrap();
        assert!(!applicant(&renewal).endorses(&applicant(&request.replacement)));
    }
}
