# SPDX-License-Identifier: BSD-2-Clause
# What the scripts of this folder share.
# shellcheck shell=bash
set -euo pipefail
# shellcheck source=tests/harness/lib.sh
. "${0%/*}/../harness/lib.sh"

PATH=$BUILD_DIR/bin:$PATH
scratch=$(mktemp -d)
chmod 755 "$scratch"

# The script's own jobs end with it, stopped or not.
end_jobs() {
	local job
	for job in $(jobs -p); do
		kill -KILL "$job" 2>/dev/null || true
	done
	wait 2>/dev/null
}
trap end_jobs EXIT

# holds FILTER: the jq FILTER is true of $output.
holds() {
	jq -e "$1" <<<"$output" >/dev/null || fail "not $1, in: $output"
}

# as_other_user COMMAND...: as an ordinary user other than this one. Needs root.
as_other_user() {
	setpriv --reuid=65534 --regid=65534 --clear-groups "$@"
}
