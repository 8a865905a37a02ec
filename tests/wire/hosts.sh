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

# bridged_hosts COUNT MTU: hosts 2 and up, each with an eth0 on this host's bridge.
bridged_hosts() {
	local host
	ip link add br0 type bridge
	for ((host = 2; host <= $1; host++)); do
		new_host $host
		ip link add name port$host mtu "$2" master br0 up type veth \
			peer name eth0 netns "$TMPDIR/host$host"
		plug $host eth0 "$2"
	done
	plug 1 br0 "$2"
	for ((host = 2; host <= $1; host++)); do
		wait_until has_carrier $host eth0
	done
	wait_until has_carrier 1 br0
}

# routed_hosts COUNT MTU: each has an eth0 and a subnet of its own, with the addresses
# 10.0.N.1 and 2001:db8:N::1. Host 0 is their router, where host N is behind portN.
routed_hosts() {
	local host
	new_host 0
	on 0 sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 \
		net.ipv6.conf.default.accept_dad=0
	for ((host = 1; host <= $1; host++)); do
		[ $host = 1 ] || new_host $host
		on $host ip -batch - <<-END
			link add eth0 mtu $2 type veth peer name port$host mtu $2 netns $TMPDIR/host0
			link set eth0 addrgenmode none
			address add 10.0.$host.1/24 dev eth0
			address add 2001:db8:$host::1/64 dev eth0 nodad
			link set eth0 up
			route add default via 10.0.$host.254
			route add default via 2001:db8:$host::fe
		END
		on 0 ip -batch - <<-END
			address add 10.0.$host.254/24 dev port$host
			address add 2001:db8:$host::fe/64 dev port$host nodad
			link set port$host up
		END
	done
	for ((host = 1; host <= $1; host++)); do
		wait_until has_carrier $host eth0
		wait_until has_carrier 0 port$host
	done
}

# cm_is_open N: a connection manager on that host listens, to other hosts too.
cm_is_open() {
	[[ $(on "$1" ss -Hxl) == *"@anyverbs/cm/"* ]]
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
