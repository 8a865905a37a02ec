# SPDX-License-Identifier: BSD-2-Clause
# Makes hosts out of network namespaces, for a script that runs under `isolate --root`.
# The script's own namespace is host 1. Host N has 198.51.100.N and 2001:db8::N.
# shellcheck shell=bash

# shellcheck source=tests/harness/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/../harness/lib.sh"

[ "$(ip -o link | wc -l)" = "$(ip -o link | grep -c 'lo:\|NOARP> ')" ] ||
	fail "this script changes the network, so it runs only under tests/harness/isolate --root"
NET=198.51.100

# new_host N: a namespace with loopback alone, which lasts as long as this mount namespace.
new_host() {
	touch "$TMPDIR/host$1"
	unshare --net="$TMPDIR/host$1" ip link set lo up
}

# on N COMMAND...
on() {
	if [ "$1" = 1 ]; then
		"${@:2}"
	else
		nsenter --net="$TMPDIR/host$1" "${@:2}"
	fi
}

# plug N INTERFACE MTU
plug() {
	on "$1" ip -batch - <<-END
		link set $2 mtu $3 addrgenmode none
		address add $NET.$1/24 dev $2
		address add 2001:db8::$1/64 dev $2 nodad
		link set $2 up
	END
}

has_carrier() {
	[[ $(on "$1" ip link show "$2") == *"state UP"* ]]
}

# two_hosts MTU: joined by a veth pair, each end of which is eth0.
two_hosts() {
	new_host 2
	ip link add eth0 type veth peer name eth0 netns "$TMPDIR/host2"
	plug 1 eth0 "$1"
	plug 2 eth0 "$1"
	wait_until has_carrier 1 eth0
	wait_until has_carrier 2 eth0
}

# cm_is_open N: a connection manager on that host listens, to other hosts too.
cm_is_open() {
	[[ $(on "$1" ss -Hxl) == *"@anyverbs/soft0/wire "* ]] && sleep 0.2
}

# across PROGRAM ARGUMENT...: a pingpong or perftest program, with its server on host 2.
across() {
	run_pair "on 2 grep -qs ':4853 0*:0000 0A' /proc/net/tcp /proc/net/tcp6" \
		nsenter --net="$TMPDIR/host2" "$@" -- "$@" $NET.2 || fail "$*"
}

# with_far_end SUITE ARGUMENT...: tests on the conformance harness, with the far end on host 2.
with_far_end() {
	"$1" -d soft0 --far process --wrap "nsenter --net=$TMPDIR/host2" "${@:2}"
}
