//! What Quadlet files mean to the cluster, and what `lint` says of them.

#![cfg(test)]

use fleet_model::{
    ImageSource, Machine, PinId, Presence, UnitName, UnitSpec, check, generator_source,
    named_files, systemd,
};

fn name(text: &str) -> UnitName {
    text.parse().unwrap()
}

fn spec(unit: &str, text: &str) -> UnitSpec {
    check(&name(unit), text).accept(text).unwrap()
}

fn container(keys: &str) -> String {
    format!("[Container]\nImage=quay.io/shop/api:1\n{keys}\n")
}

/// What `lint` says, a line each.
fn problems(unit: &str, text: &str) -> Vec<String> {
    let checked = check(&name(unit), text);
    let reviewed = checked.spec.iter().flat_map(|spec| systemd::review(&spec.name, &spec.file));
    checked.problems.iter().cloned().chain(reviewed).map(|it| it.message).collect()
}

#[test]
fn each_kind_runs_as_the_service_that_podman_makes() {
    for (unit, service) in [
        ("web@1.container", "web@1.service"),
        ("app.pod", "app-pod.service"),
        ("app@1.pod", "app_1-pod.service"),
        ("data.volume", "data-volume.service"),
        ("app.network", "app-network.service"),
        ("base.image", "base-image.service"),
    ] {
        assert_eq!(name(unit).in_systemd().as_str(), service);
    }
}

#[test]
fn only_a_named_volume_keeps_a_container_on_its_machine() {
    for (keys, is_stateful) in [
        ("Volume=data:/data", true),
        ("Volume=%p-data:/data", true),
        ("Volume=data.volume:/data:ro", true),
        ("Mount=type=volume,source=data,destination=/data", true),
        ("Volume=/data", false),
        ("Volume=/srv:/srv\nVolume=%h/a:/a\nVolume=./conf:/conf", false),
        ("Mount=type=tmpfs,destination=/tmp", false),
        ("Volume=data:/data\nVolume=", false),
        ("Volume=data:/data\n[X-Fleet]\nStateful=false", false),
    ] {
        assert_eq!(spec("a.container", &container(keys)).is_stateful(), is_stateful, "{keys}");
    }
}

#[test]
fn what_a_container_refers_to_is_sent_with_it_and_its_pod_is_on_its_machine() {
    let text = container(
        "Pod=app@.pod\nNetwork=app.network:ip=10.0.0.2\nVolume=own@%i.volume:/a\n\
         Volume=./conf/:/b:ro\nEnvironmentFile=a.env /etc/b.env\nNetwork=host",
    );
    let spec = spec("web@7.container", &text);
    let files: Vec<_> = spec.runtime.files.iter().map(|path| path.as_str()).collect();
    assert_eq!(files, ["app@.pod", "app.network", "own@.volume", "conf", "a.env"]);
    assert!(spec.runtime.files.iter().all(|path| named_files(&text).contains(path)));
    assert_eq!(spec.placement.machine_of, [name("app@7.pod")].into());
}

#[test]
fn the_generator_gets_the_hosts_names_and_nothing_that_the_cluster_decides() {
    let keys = "Volume=own@.volume:/a\nVolume=./conf:/b:rw,U,noexec\nPull=newer\nServiceName=other\n\
        Mount=type=bind,src=./c,dst=/c,ro\n[Unit]\nAfter=db@%i.container x.target\n\
        [Install]\nWantedBy=default.target";
    let web = spec("web@7.container", &container(keys));
    assert_eq!(
        generator_source(&web.name, &web.file),
        "[Container]\nImage=quay.io/shop/api:1\nVolume=own_7.volume:/a\n\
         Volume=%t/fleet/files/%n/./conf:/b:noexec,ro,z\n\
         Mount=type=bind,src=%t/fleet/files/%n/./c,dst=/c,ro=true,relabel=shared\n\
         [Unit]\nAfter=db@7.service x.target\n[Container]\nContainerName=systemd-web_7\n"
    );
    assert!(web.install.dependents.is_empty());
}

#[test]
fn a_tag_in_a_registry_is_pinned_for_all_the_instances_that_name_it() {
    for (image, repository, can_move) in [
        ("nginx", "nginx", true),
        ("host:5000/a/b", "host:5000/a/b", true),
        ("docker://localhost:5000/a:1", "localhost:5000/a", true),
        ("quay.io/a:1@sha256:00", "quay.io/a", false),
        ("localhost/a:1", "localhost/a", false),
    ] {
        let spec = spec("a.container", &container(&format!("Image={image}")));
        let Some(ImageSource::Direct(found)) = ImageSource::of(&spec.name, &spec.file) else {
            panic!("{image} is not taken for an image");
        };
        assert_eq!((found.repository(), found.can_move()), (repository, can_move));
    }

    let pin = |unit, keys| PinId::of(&name(unit), &spec(unit, &container(keys)).file);
    assert_eq!(pin("a@1.container", ""), pin("a@2.container", "# A comment"));
    assert_ne!(pin("a@1.container", ""), pin("a@1.container", "Label=build=2"));
    assert_ne!(pin("a@1.container", "Image=a:%i"), pin("a@2.container", "Image=a:%i"));
    assert_eq!(pin("a.container", "Image=a:${TAG}"), None);
}

#[test]
fn a_machine_must_have_a_podman_that_knows_every_kind_of_file_involved() {
    let obstacle = |version: &str, keys| {
        let presence = Presence { podman: version.parse().ok(), ..Presence::default() };
        let machine = Machine::new("m1".parse().unwrap(), &presence, None);
        machine.suits(&spec("a.container", &container(keys))).err().map(|it| it.to_string())
    };
    assert_eq!(obstacle("4.9.3", ""), None);
    assert_eq!(obstacle("5.10.0-dev", "Pod=a.pod"), None);
    let too_old = obstacle("4.9.3", "Pod=a.pod").unwrap();
    assert_eq!(too_old, "it needs Podman 5.0.0 or later, but the machine has 4.9.3");
}

#[test]
fn lint_names_what_podman_or_the_cluster_could_not_honour() {
    let fence = "[X-Fleet]\nOnMachineLoss=fence";
    for (unit, text, part) in [
        ("a.container", container("Imgae=x"), "no key Imgae="),
        ("a.container", "[Container]\nExec=true".into(), "has no Image="),
        ("a.container", container("[Service]\nKillMode=none"), "refuses KillMode=none"),
        ("a.container", container("[Service]\nRestart=sometimes"), "`sometimes` in Restart="),
        ("a.container", container("Volume=../up:/up:ro"), "Volume= cannot be followed"),
        ("a.container", container("Pod=b@.pod"), "b@.pod is a template"),
        ("a.container", container("Pod=b.pod\n[X-Fleet]\nPort=http"), "can publish no port"),
        ("a.container", container(&format!("CgroupsMode=enabled\n{fence}")), "could not kill"),
        ("a.pod", format!("[Pod]\n{fence}"), "could not kill"),
        ("a@.container", container("ContainerName=web"), "one would replace another"),
        ("a.service", "[Service]\nExecStart=/a\n[X-Fleet]\nPullSecret=s".into(), "pulls no image"),
        ("a.service", "[Unit]\nAfter=b.container\n[Service]\nExecStart=/a".into(), "b.container"),
    ] {
        let found = problems(unit, &text);
        assert!(matches!(&found[..], [only] if only.contains(part)), "{text}\n{found:?}");
    }

    let usual = container(
        "Secret=a,type=env\nHealthCmd=true\n[Unit]\nAfter=db.container\n[Install]\n\
         WantedBy=default.target\n[X-Fleet]\nOnUnhealthy=restart",
    );
    assert_eq!(problems("a.container", &usual), [""; 0]);
    assert_eq!(problems("a.volume", "[Volume]\n"), [""; 0]);
}
