# SPDX-License-Identifier: BSD-2-Clause
# What the tests of each way to install share. They run under isolate --root.
# shellcheck shell=bash

top=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
# shellcheck source=tests/harness/lib.sh
. "$top/tests/harness/lib.sh"
unset "${!ANYVERBS_@}" PKG_CONFIG_PATH
export LC_ALL=C.UTF-8

enter_scratch() {
	[ "$(findmnt -no SOURCE "${TMPDIR-}" | tail -1)" = scratch ] || fail "run this through ctest"
	work=$(mktemp -d)
	chmod 755 "$work"
	cd "$work" || exit
}

# quietly COMMAND...: prints its output only if it fails, and leaves that in $output.
quietly() {
	echo "at $SECONDS s: $*"
	output=$("$@" 2>&1) || fail "$* said: $output"
}

# copy_sources FOLDER: a git repository of the sources as they are now, committed or not.
copy_sources() {
	mkdir "$1"
	tar -C "$top" --anchored --exclude=./.git --exclude=./build --exclude='./build-*' -c . |
		tar -C "$1" --no-same-owner -x
	git -C "$1" -c init.defaultBranch=main init -q
	git -C "$1" add -A
	git -C "$1" -c user.name=test -c user.email=test@localhost commit -qm Sources
}

# blocks LANGUAGE: the code of that language in the tutorial.
blocks() {
	sed -n "/^\`\`\`$1\$/,/^\`\`\`\$/{/^\`\`\`/!p}" "$top/docs/first-program.md"
}

# Follows the tutorial to the letter, and then makes the mistake that it suggests.
follow_tutorial() {
	blocks c >first.c
	expect_run 0 "^$(blocks text)\$" sh -ec "$(blocks sh)"
	sed -i 's/IBV_QP_STATE | IBV_QP_PORT/IBV_QP_STATE/' first.c
	expect_run 1 'lacks IBV_QP_PORT' sh -ec "$(blocks sh)"
}

# build_with_cmake PREFIX: finds anyverbs there or in the system, builds a program and a provider,
# and runs the one on the other.
build_with_cmake() {
	quietly cmake -S "$top/tests/packages/consumer" -B consumer -DSOURCES="$top" \
		-DCMAKE_PREFIX_PATH="$1"
	quietly cmake --build consumer
	expect_run 0 'tiny0: lkey 1' \
		env ANYVERBS_PROVIDER_PATH="$PWD/consumer" ANYVERBS_SOFT=on consumer/use
	expect_run 2 usage consumer/connect
}

# run_perftest LAUNCHER...: Debian's own binary moves data over soft0.
run_perftest() {
	local perftest=("$@" ib_send_lat -d soft0 -F -n 20)
	run_pair 'tcp_listens 18515' "${perftest[@]}" -- "${perftest[@]}" 127.0.0.1 ||
		fail "perftest failed"
	[[ $client_output == *soft0*t_typical* ]] || fail "perftest gave no result"
}
