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

# unpack_first_release FOLDER: the sources of 0.1.0, whose anyverbs-system removed rdma-core.
unpack_first_release() {
	local history=(git -c safe.directory='*' -C "$top") commit=3e1e5a7
	"${history[@]}" cat-file -e $commit || missing "this checkout lacks the first release, $commit"
	mkdir -p "$1"
	"${history[@]}" archive $commit | tar -C "$1" --no-same-owner -x
}

# run_in_throwaway_root SCRIPT SUFFIX: runs that script of this folder in an overlay of this
# machine's files, whose changes go to memory and end with the test. It finds the packages of the
# working directory, and of released/, in /var/tmp/packages.
run_in_throwaway_root() {
	local users folder
	read -r _ _ users </proc/self/uid_map
	[ "$users" = 4294967295 ] || missing "the packages build, but only root can install them"
	mkdir upper overlay root
	mount -t overlay -o "lowerdir=/,upperdir=$work/upper,workdir=$work/overlay" throwaway root ||
		missing "the packages build, but this machine cannot mount an overlay to install them in"
	for folder in /dev /proc /sys; do
		mount --rbind $folder root$folder
	done
	mount --mkdir --bind -o ro "$top" root/var/tmp/sources
	mount --mkdir --bind -o ro "$BUILD_DIR/tests/mlx5" root/var/tmp/mlx5
	install -D -t root/var/tmp/packages ./*."$2"
	install -D -t root/var/tmp/packages/released released/*."$2"
	chroot root "/var/tmp/sources/tests/packages/$1"
}

enter_packages() {
	[ "$(findmnt -no SOURCE /)" = throwaway ] || fail "this changes the system; run it through ctest"
	cd /var/tmp/packages || exit
}

# What the loader gives a program that does not ask for anyverbs.
stock_libraries() {
	ls /etc/ld.so.conf.d
	ldconfig -p | grep -E 'ibverbs|rdmacm'
	ldd /usr/bin/ib_send_lat | awk '$3 ~ /^\// { print $3 }' | xargs md5sum
	ibv_devices 2>&1 || true
}

expect_lender_installed_but_off() {
	expect_run 0 '' ls /lib/systemd/system/anyverbs-lend.{service,socket}
	expect_run 0 '^$' find /etc /lib/systemd -path '*.wants/anyverbs*'
}

# In that root: every program is on our library, and a ConnectX is on the vendor's provider.
expect_ours_first() {
	[[ $(ibv_devices) != *soft0* ]] || fail "soft0 is on without being asked for"
	run_perftest setpriv --reuid=65534 --regid=65534 --clear-groups env ANYVERBS_SOFT=on
	expect_run 0 "found mlx5_0.*goes through (/usr)?/lib/[^/]*/libibverbs.so.1.*PORT_ACTIVE" \
		env SYSFS_PATH=/var/tmp/mlx5/model/sys LD_PRELOAD=/var/tmp/mlx5/libmlx5_model.so \
		ANYVERBS_LOG=debug ibv_devinfo -d mlx5_0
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
	quietly cmake --install consumer --prefix consumer/installed
	connect_over_soft0 consumer/installed/bin/connect
	connect_over_soft0 consumer/installed/bin/connect_static
}

# connect_over_soft0 PROGRAM: a build of examples/connect.c moves data, with no launcher.
connect_over_soft0() {
	local program=(env ANYVERBS_SOFT=on "$1" 127.0.0.1)
	run_pair 'grep -q "@anyverbs.*7471" /proc/net/unix' "${program[@]}" -- "${program[@]}" hello ||
		fail "$1 failed"
	[ "$client_output" = 'HELLO, over soft0' ] || fail "$1 did not use soft0"
}

# link_each_way LIBDIR: with the pkg-config files that have rdma-core's names.
link_each_way() {
	local way flags program
	for way in shared partly-static static; do
		mkdir $way
		for program in libibverbs:tests/core/outside/use librdmacm:examples/connect; do
			flags=(env PKG_CONFIG_PATH="$1/pkgconfig" pkg-config --cflags --libs "${program%:*}")
			[ $way = shared ] || flags+=(--static)
			read -ra flags <<<"$("${flags[@]}")"
			case $way in
			partly-static) flags=('-Wl,-Bstatic' "${flags[@]}" '-Wl,-Bdynamic') ;;
			static) flags+=(-static) ;;
			esac
			quietly cc "$top/${program#*:}.c" -o "$way/${program##*/}" "${flags[@]}"
		done
		expect_run 0 'soft0: lkey' env ANYVERBS_SOFT=on $way/use
		connect_over_soft0 $way/connect
	done
	[[ $(readelf -d {partly-,}static/*) != *NEEDED*lib@(ibverbs|rdmacm)* ]] || fail "a link was not static"
}

# run_perftest LAUNCHER...: Debian's own binary moves data over soft0.
run_perftest() {
	local perftest=("$@" ib_send_lat -d soft0 -F -n 20)
	run_pair 'tcp_listens 18515' "${perftest[@]}" -- "${perftest[@]}" 127.0.0.1 ||
		fail "perftest failed"
	[[ $client_output == *soft0*t_typical* ]] || fail "perftest gave no result"
}
