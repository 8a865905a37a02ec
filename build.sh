#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# usage: ./build.sh [COMMAND]
#
#   build         build the libraries and tools in build/ (the default)
#   demo          build, and move data between two processes on soft0
#   quick         run the tests that take seconds
#   test          run everything: linters, sanitizer builds, every test, the guests
#   lint          run the linters
#   bench [NAME]  run the benchmarks under bench/, or one of them
#
# Each first installs the Debian packages that it lacks, or prints the command that would.
set -euo pipefail
cd "$(dirname "$(realpath "$0")")"

jobs=$(nproc)
passed=0 skipped=0 failures=()

usage() {
	sed -n '3,/^set/s/^# \?//p' build.sh
}

# Installs the packages named in the given lists. Away from Debian, CMake names what is missing.
install_packages() {
	local missing install sudo=()
	command -v dpkg-query >/dev/null || return 0
	mapfile -t missing < <(comm -23 <(sed 's/#.*//' "$@" | xargs -rn1 | sort -u) <(
		dpkg-query -W -f '${db:Status-Status} ${Package}, ${Provides}\n' |
			sed -n 's/ ([^)]*)//g; s/^installed //p' | tr -s ', ' '\n' | sort -u))
	[ ${#missing[@]} -gt 0 ] || return 0

	install=(apt-get install -y --no-install-recommends "${missing[@]}")
	if [ $UID != 0 ]; then
		sudo=(sudo)
		if ! sudo -n true 2>/dev/null; then
			echo "Some packages are missing. To install them, run:"
			echo "    sudo apt-get update && sudo ${install[*]}"
			exit 1
		fi >&2
	fi
	echo "Installing missing packages: ${missing[*]}"
	"${sudo[@]}" apt-get -qq update
	"${sudo[@]}" env DEBIAN_FRONTEND=noninteractive "${install[@]}" -qq -o DPkg::Lock::Timeout=300
}

# configure FOLDER [CMAKE_OPTION...]
configure() {
	local generator=()
	[ -f "$1/CMakeCache.txt" ] || ! command -v ninja >/dev/null || generator=(-G Ninja)
	cmake -S . -B "$@" "${generator[@]}" --log-level=NOTICE >/dev/null
}

build() {
	configure "$@" && cmake --build "$1" -j "$jobs"
}

build_with_tests() {
	build "$@" -DANYVERBS_TESTS=ON -DANYVERBS_WERROR=ON
}

# check NAME COMMAND...: counts as one test.
check() {
	local name=$1
	shift
	echo "== $name (at $SECONDS s)"
	if "$@"; then
		passed=$((passed + 1))
	else
		failures+=("$name")
		return 1
	fi
}

# run_tests FOLDER [CTEST_OPTION...]: counts each of CTest's tests.
run_tests() {
	local folder=$1 log=$1/ctest.log status=0 before=${#failures[@]} name outcome
	shift
	echo "== tests in $folder: $* (at $SECONDS s)"
	(cd "$folder" && "${ctest[@]}" -j "$jobs" --output-on-failure --no-tests=error "$@") |
		tee "$log" || status=$?
	while read -r name outcome; do
		case $outcome in
		Passed) passed=$((passed + 1)) ;;
		Skipped) skipped=$((skipped + 1)) ;;
		*) failures+=("$folder: $name") ;;
		esac
	done < <(sed -En 's|^ *[0-9]+/[0-9]+ Test +#[0-9]+: ([^ ]+) [.* ]*([A-Za-z]+).*|\1 \2|p' "$log")
	[ $status = 0 ] || [ ${#failures[@]} != "$before" ] || failures+=("$folder: ctest $*")
}

# test_sanitized FOLDER LABEL
test_sanitized() {
	local ctest=(ctest)
	# These runtimes cannot start under the wide address randomisation of newer kernels.
	! setarch -R true 2>/dev/null || ctest=(setarch -R ctest)
	check "$1" replay "$1" || return 0
	run_tests "$1" -L "^$2\$" -LE '^vm$'
}

# record NAME COMMAND...: keeps its output and status for replay.
record() {
	local status=0
	"${@:2}" >"$records/$1.log" 2>&1 || status=$?
	echo $status >"$records/$1.status"
}

replay() {
	cat "$records/$1.log" && grep -qx 0 "$records/$1.status"
}

# Tests and guests often wait, so the linters and the sanitizer builds run in the time they leave.
start_idle_work() {
	local linter
	rm -rf $records
	# Made first, since some tests archive the top folder, which must not change meanwhile.
	mkdir -p $records build-asan build-tsan
	# In a process group of its own, so that all of it ends with this script.
	set -m
	{
		set +e
		chrt --idle --pid 0 $BASHPID
		for linter in "${linters[@]}"; do
			record "$linter" buildlib/lint "$linter" build
		done
		record build-asan build_with_tests build-asan -DANYVERBS_SANITIZE=address,undefined
		record build-tsan build_with_tests build-tsan -DANYVERBS_SANITIZE=thread
	} </dev/null &
	idle_work=$!
	set +m
	trap 'kill -- -$idle_work 2>/dev/null' EXIT
}

finish_idle_work() {
	local linter
	echo "== waiting for the linters and the sanitizer builds (at $SECONDS s)"
	wait "$idle_work" || true
	trap - EXIT
	for linter in "${linters[@]}"; do
		check "$linter" replay "$linter" || true
	done
}

lint() {
	local linter
	for linter in "${linters[@]}"; do
		check "$linter" buildlib/lint "$linter" build || true
	done
}

summarise() {
	[ ${#failures[@]} = 0 ] || printf 'FAILED: %s\n' "${failures[@]}"
	echo "Took $SECONDS s; skipped $skipped."
	echo "$passed passed, ${#failures[@]} failed"
	[ ${#failures[@]} = 0 ]
}

ctest=(ctest)
linters=(includes clang-format shellcheck flake8 mypy clang-tidy)
records=build/records
developer_packages=(buildlib/packages/{build,develop})
shopt -s nullglob

case ${1:-build} in
build)
	install_packages buildlib/packages/build
	build build
	;;
demo)
	install_packages buildlib/packages/build
	build build
	build/bin/anyverbs run -- build/examples/two_processes soft0
	;;
quick)
	install_packages "${developer_packages[@]}" tests/*/packages
	! check build build_with_tests build || run_tests build -L '^quick$' -LE '^vm$'
	summarise
	;;
test)
	install_packages "${developer_packages[@]}" {tests,bench}/*/packages
	if check build build_with_tests build; then
		start_idle_work
		run_tests build -LE '^vm$'
		run_tests build -L '^vm$'
		finish_idle_work
		test_sanitized build-asan sanitize
		test_sanitized build-tsan tsan
	fi
	summarise
	;;
lint)
	install_packages "${developer_packages[@]}" {tests,bench}/*/packages
	! check build build_with_tests build || lint
	summarise
	;;
bench)
	benchmarks=(bench/*/run)
	[ $# -lt 2 ] || benchmarks=("bench/$2/run")
	if [ ! -x "${benchmarks[0]}" ]; then
		echo "There is no benchmark '$2'. Choose from:" "$(dirname bench/*/run | cut -d/ -f2 | xargs)" >&2
		exit 2
	fi
	install_packages "${developer_packages[@]}" {tests,bench}/*/packages
	build_with_tests build
	for benchmark in "${benchmarks[@]}"; do
		check "$benchmark" "$benchmark" "$PWD/build" "${@:3}" || true
	done
	summarise
	;;
help | -h | --help)
	usage
	;;
*)
	echo "build.sh: there is no command '$1'" >&2
	usage >&2
	exit 2
	;;
esac
