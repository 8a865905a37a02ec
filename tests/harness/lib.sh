# SPDX-License-Identifier: BSD-2-Clause
# Helpers for test scripts, which source this file.
# shellcheck shell=bash

PATH=$PATH:/usr/sbin:/sbin

fail() {
	echo "FAIL: $*" >&2
	exit 1
}

skip() {
	echo "SKIP: $*" >&2
	exit 77
}

# missing REASON: something that the test needs is absent. That is a skip, but a failure in CI.
missing() {
	[ "${CI-}" != true ] || fail "$*"
	skip "$*"
}

# need PROGRAM [PACKAGE]
need() {
	command -v "$1" >/dev/null || missing "$1 is not installed (Debian package ${2:-$1})"
}

# expect_run STATUS PATTERN COMMAND...: COMMAND exits with STATUS, and what it prints on both
# streams, which is left in $output, matches the regular expression.
expect_run() {
	local status=0
	output=$("${@:3}" 2>&1) || status=$?
	[[ $status = "$1" && $output =~ $2 ]] ||
		fail "${*:3}: expected status $1 and /$2/, got $status and: $output"
}

# wait_until COMMAND...: fails if COMMAND has not succeeded after WAIT_SECONDS (60).
wait_until() {
	local deadline=$((SECONDS + ${WAIT_SECONDS:-60}))
	until "$@"; do
		if ((SECONDS >= deadline)); then
			echo "gave up waiting for: $*" >&2
			return 1
		fi
		sleep 0.05
	done
}

# tcp_listens PORT
tcp_listens() {
	local port
	printf -v port %04X "$1"
	grep -qs ":$port 0*:0000 0A" /proc/net/tcp /proc/net/tcp6
}

# cm_listens: the kernel's connection manager has a listener.
cm_listens() {
	[[ $(rdma resource show cm_id) == *"state LISTEN"* ]]
}

ready_or_gone() {
	eval "$1" || ! kill -0 "$2" 2>/dev/null
}

# run_pair READY SERVER... -- CLIENT...
#
# Starts the server, and the client once the shell command READY succeeds. Each has PAIR_SECONDS
# (120). Succeeds if both do. Their output is printed, and left in $server_output and
# $client_output.
run_pair() {
	local ready=$1 server=() log pid server_status=0 client_status=0
	local limit=(timeout -k 5 "${PAIR_SECONDS:-120}")
	shift
	while [ "$1" != -- ]; do
		server+=("$1")
		shift
	done
	shift

	log=$(mktemp)
	"${limit[@]}" "${server[@]}" >"$log" 2>&1 &
	pid=$!
	client_output=''
	wait_until ready_or_gone "$ready" $pid && client_output=$("${limit[@]}" "$@" 2>&1) ||
		client_status=$?
	[ $client_status = 0 ] || kill $pid 2>/dev/null || true
	wait $pid || server_status=$?
	server_output=$(<"$log")
	rm "$log"

	printf -- '--- %s (status %d)\n%s\n' "${server[*]}" $server_status "$server_output" \
		"$*" $client_status "$client_output"
	[ $server_status = 0 ] && [ $client_status = 0 ]
}

# run_ordered_pair connect|close READY SERVER... -- CLIENT...
#
# As run_pair, for a program that has a race of its own. With "connect", each rdma_connect() waits
# for an rdma_listen() of the other side, and its event for the rdma_accept(). With "close", neither
# side closes its connection until both have come to that. On siw, any client that sends first needs
# "connect": see tests/clients/order.c. $PROGRAM_PRELOAD is preloaded ahead of that.
run_ordered_pair() {
	local order=$1 ready=$2 preload=$BUILD_DIR/tests/clients/order.so
	local server=() folder status=0
	shift 2
	while [ "$1" != -- ]; do
		server+=("$1")
		shift
	done
	shift

	[ -f "$preload" ] || fail "$preload is not built"
	local side=(env "ORDER=$order" "LD_PRELOAD=${PROGRAM_PRELOAD-} ${LD_PRELOAD-} $preload")
	folder=$(mktemp -d)
	mkfifo "$folder"/{to-server,to-client}
	run_pair "$ready" "${side[@]}" ORDER_SERVER=1 "${server[@]}" -- "${side[@]}" "$@" \
		8<>"$folder/to-server" 9<>"$folder/to-client" || status=$?
	rm -r "$folder"
	return $status
}
