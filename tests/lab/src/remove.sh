# Removes one lab. $name, $dir and $cgroup are set above.
tries=0
while [ -d "$cgroup" ]; do
    echo 1 >"$cgroup/cgroup.kill"
    find "$cgroup" -depth -type d -exec rmdir {} + 2>/dev/null && break
    tries=$((tries + 1))
    if [ "$tries" -gt 600 ]; then
        echo "cannot empty $cgroup" >&2
        exit 1
    fi
    sleep 0.05
done
# On a kernel with both cgroup versions, systemd-nspawn makes a twin in the older.
twin="/sys/fs/cgroup/systemd/$name"
[ ! -d "$twin" ] || find "$twin" -depth -type d -exec rmdir {} +
for namespace in /run/netns/"$name"-*; do
    [ ! -e "$namespace" ] || ip netns delete "${namespace##*/}"
done
rm -rf --one-file-system "$dir"
