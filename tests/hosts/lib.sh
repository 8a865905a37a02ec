# SPDX-License-Identifier: BSD-2-Clause
# What the tests of anyverbs run --hosts share.
# shellcheck shell=bash

# shellcheck source=tests/harness/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/../harness/lib.sh"
# A folder that this user cannot search would turn "not found" into "permission denied".
PATH=$BUILD_DIR/bin:/usr/bin:/bin:/usr/sbin:/sbin
self=$(realpath "$0")

# inside COUNT [OPTION...] -- FUNCTION [ARGUMENT...]: a function of this script, on the first host.
inside() {
	local options=()
	while [ "$1" != -- ]; do
		options+=("$1")
		shift
	done
	anyverbs run --hosts "${options[@]}" -- "$self" "${@:2}"
}

# listens HOST: a pingpong's server is ready there.
listens() {
	anyverbs on "$1" grep -qs ':4853 0*:0000 0A' /proc/net/tcp /proc/net/tcp6
}

# pingpong SERVER_HOST CLIENT_HOST PROGRAM ARGUMENT...
pingpong() {
	run_pair "listens $1" anyverbs on "$1" "${@:3}" -- anyverbs on "$2" "${@:3}" "$1" ||
		fail "$*"
}
