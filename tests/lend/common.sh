# SPDX-License-Identifier: BSD-2-Clause
# Starts and stops a lender of the script's own, on a socket in a folder of its own.
# shellcheck shell=bash
here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
# shellcheck source=tests/harness/lib.sh
. "$here/../harness/lib.sh"

anyverbs=${BUILD_DIR:?}/bin/anyverbs
folder=$(mktemp -d)
chmod 755 "$folder"
socket=$folder/socket lender=''
trap '[ -z "$lender" ] || kill $lender; rm -rf "$folder"' EXIT

lender_is_ready() {
	grep -q 'lending devices' "$folder/log" || ! kill -0 "$lender"
}

# start_lender OPTION...
start_lender() {
	: >"$folder/log"
	"$anyverbs" lend "$@" "$socket" 2>"$folder/log" &
	lender=$!
	wait_until lender_is_ready
	kill -0 "$lender" || fail "the lender did not start: $(<"$folder/log")"
}

stop_lender() {
	kill "$lender"
	wait "$lender" || fail "the lender ended with status $?: $(<"$folder/log")"
	lender=''
	! grep 'worker.*failed' "$folder/log" || fail "a worker of the lender failed"
}

# contained COMMAND...: in a guest, as a borrower that has nothing but the socket.
contained() {
	"$here/contain" "$anyverbs" run --borrow "$socket" -- "$@"
}
