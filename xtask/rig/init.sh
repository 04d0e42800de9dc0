#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process. It defines the words that scenarios are written in, and runs one.
# The scenario, which the linter cannot see, uses the functions and variables:
# shellcheck disable=SC2034,SC2317
/bin/busybox --install -s /bin
export PATH=/tools:/bin
mkdir -p /proc /sys /dev /tmp /run/lock /var/run /log
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
while read -r module; do insmod "$module"; done < /modules/at-boot

zero=0
now() { read -r up _ < /proc/uptime; echo $((${up%.*} - zero)); }
# at N: waits until second N of the scenario.
at() { while t=$(now); [ "$t" -lt "$1" ]; do sleep $(($1 - t)); done; }
# Puts the guest's uptime before each line.
stamp() { awk '{ getline up < "/proc/uptime"; close("/proc/uptime"); printf "%.2f %s\n", up, $0; fflush() }'; }
on() { n=$1; shift; /tools/ip netns exec "hw-$n" "$@"; }
ip_on() { n=$1; shift; /tools/ip -n "hw-$n" "$@"; }
# node NAME PORT...: a host with these ports.
node() {
    host=$1
    shift
    /tools/ip netns add "hw-$host"
    ip_on "$host" link set lo up
    for port; do
        /tools/ip link set "$port" netns "hw-$host"
        ip_on "$host" link set "$port" up
        ip_on "$host" address add "192.0.2.$((${port#p} + 1))/24" dev "$port"
    done
}
# start NODE[.LOG] COMMAND...: it sees no other node's processes, and has a /run/lock of its own.
start() {
    log=$1
    shift
    on "${log%.*}" /tools/unshare -pfm --mount-proc \
        sh -c 'mount -t tmpfs lock /run/lock; "$@"; echo "EXITED $?"; sleep 60' - "$@" 2>&1 | stamp >> "/log/$log" &
}
# act COMMAND...: does something to a daemon's host, and logs when.
act() { echo "$*" | stamp >> /log/acts; "$@" >> /log/output 2>&1; }
cable() { echo "$1 $2" > /proc/hwpair; }
link() { ip_on "$1" link set "$2" "$3"; }
# rig SETTING VALUE: one of those in hwpair.c.
rig() { echo "$2" > "/sys/module/hwpair/parameters/$1"; }
# With the links up, the scenario's time starts.
begin() { sleep 4; zero=$(now); echo "$zero" > /log/zero; }
site() { rm -rf /tmp/site; vouchtime site init /tmp/site "$@" > /log/site 2>&1; }

# vt NODE ROLE ARGUMENT...: one of our daemons. The VM has one system clock, so only a slave whose
# source is not that clock may set it.
vt() {
    name=$1 role=$2
    shift 2
    start "$name" /tools/setpriv --bounding-set "${time_right:-+sys_time}" \
        "vouchtime-$role" --json --config "/tmp/site/$name/node.toml" "$@"
    [ "$role" != slave ] || watch_status "$name" &
}
watch_status() {
    while sleep 2.9; do vouchtime status --json --config "/tmp/site/$1/node.toml"; done 2>&1 |
        stamp >> "/log/$1.status"
}
gm() { vt gm grandmaster "$@"; }
tc() { vt tc transparent-clock "$@"; }
slave() { vt slave slave "$@"; }
phc_only() { name=$1; shift; (time_right=-sys_time; vt "$name" slave --set clock.steer=phc "$@"); }
phc_boundary() { (time_right=-sys_time; vt tc boundary-clock --set clock.steer=phc "$@"); }
phc_slave() { phc_only slave "$@"; }
# While ptp4l waits for a late timestamp it reads no frame, and then takes its clock to have jumped.
ptp() {
    host=$1
    shift
    start "$host" ptp4l -H "$TRANSPORT" "$MECHANISM" -m -q --uds_address "/tmp/$host" \
        --tx_timestamp_timeout 400 --sanity_freq_limit 0 --logAnnounceInterval 0 "$@"
}
# A ptp4l master whose PHC has about TAI, and runs free.
reference() {
    on ref phc_ctl -q p0 -- set adj 37.25 > /dev/null
    ptp ref -i p0 --masterOnly 1 --priority1 1
}
# delay p2p|e2e: the delay mechanism of plain PTP.
delay() {
    DELAY=$1 PLAIN="--set security.mode=off --set ptp.delay-mechanism=$1"
    if [ "$1" = p2p ]; then MECHANISM=-P; else MECHANISM=-E; fi
}
TRANSPORT=-2

# mka PRIORITY INTEGRITY-ONLY CAK-BYTES ARGUMENT...: wpa_supplicant with these, and our gateway with the
# arguments. Full frames must pass both ways: at first, across a new key, and after each has restarted.
mka() {
    while read -r module; do insmod "$module"; done < /modules/for-macsec
    cak=$(head -c "$3" /dev/urandom | od -An -tx1 | tr -d ' \n')
    printf 'eapol_version=3\nap_scan=0\nnetwork={\nkey_mgmt=NONE\neapol_flags=0\nmacsec_policy=1\n' > /tmp/wpa.conf
    printf 'mka_priority=%s\nmacsec_integ_only=%s\nmka_cak=%s\nmka_ckn=c0ffee\n}\n' "$1" "$2" "$cak" >> /tmp/wpa.conf
    shift 3
    site --gateway gw
    echo "$cak" > /tmp/site/gw/mka.key
    /tools/ip link add wire mtu 1532 type veth peer name network mtu 1532
    for pair in ref:wire other:network; do
        node "${pair%:*}"
        /tools/ip link set "${pair#*:}" netns "hw-${pair%:*}" up
    done
    begin
    theirs() { on ref wpa_supplicant -D macsec_linux -i wire -c /tmp/wpa.conf -d -t >> /log/wpa 2>&1 & }
    ours() {
        on other vouchtime-gateway --config /tmp/site/gw/node.toml --asset tap0 --tap --network network \
            --set mka.cak-file=mka.key --set mka.ckn=c0ffee --set gateway.rekey-interval=12s "$@" >> /log/gateway 2>&1 &
    }
    # The interfaces come and go with their daemons. Once one ping has passed, none of the rest may be lost.
    passes() {
        for _ in $(seq 30); do
            ip_on ref address add 192.0.2.1/24 dev macsec0
            ip_on other address add 192.0.2.2/24 dev tap0
            ip_on ref neighbour flush all
            on ref ping -c 1 -W 1 192.0.2.2 && break
            sleep 1
        done > /dev/null 2>&1
        on other ping -c "$1" -i 0.2 -s 1472 192.0.2.1 | tee -a /log/pings | grep -q ' 0% packet loss'
    }
    theirs
    ours "$@"
    passes 100 && killall -9 vouchtime-gateway && sleep 1 && ours "$@" && passes 10 &&
        killall wpa_supplicant && sleep 1 && theirs && passes 10 && echo "guest: passed" | stamp > /log/other.checks
}

site --grandmaster gm --transparent-clock tc --slave slave --slave other
# The host saves the VM here, and every scenario starts from that.
exec 3< /dev/ttyS2
stty raw -echo <&3
echo "guest: ready"
sed '/^#END/q' <&3 > /tmp/scenario
# shellcheck source=/dev/null
. /tmp/scenario

cat /proc/hwpair > /log/truth
dmesg > /log/dmesg
mkdir /out
cp /log/* /out
stty -F /dev/ttyS1 raw 115200
tar -C /out -cf - . | gzip -1 > /dev/ttyS1
sleep 1
poweroff -f
