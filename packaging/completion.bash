# SPDX-License-Identifier: BSD-2-Clause
# Bash completion for anyverbs. The words come from the tool's own --help, so they never lag it.
# shellcheck shell=bash

_anyverbs_offer() {
	mapfile -t COMPREPLY < <(compgen "$@" -- "${COMP_WORDS[COMP_CWORD]}")
}

# What follows the options of "run" or "sweep", or the host of "on", is a command line of its own.
# Fails if none has begun.
_anyverbs_command() {
	local start=2 help
	help=$("$1" "${COMP_WORDS[1]}" --help 2>/dev/null)
	while ((start < COMP_CWORD)) && [[ ${COMP_WORDS[start]} == -* ]]; do
		[[ $help != *$'\n'"  ${COMP_WORDS[start]} "[[:upper:]]* ]] || start=$((start + 1))
		start=$((start + 1))
	done
	((start <= COMP_CWORD)) || return 0
	[[ ${COMP_WORDS[start]} != -* ]] || return 1
	if [ "${COMP_WORDS[1]}" = on ] && ((start++ == COMP_CWORD)); then
		_anyverbs_offer -W "$(cat "${ANYVERBS_HOSTFILE:-/dev/null}")"
		return 0
	fi
	if declare -F _command_offset >/dev/null; then
		_command_offset $start
	elif ((start == COMP_CWORD)); then
		_anyverbs_offer -c
	fi
	return 0
}

_anyverbs() {
	local tool=${1/#\~\//$HOME/} words
	COMPREPLY=()
	if ((COMP_CWORD == 1)); then
		words="--version $("$tool" --help 2>/dev/null | sed -n 's/^  \([a-z][a-z-]*\) .*/\1/p')"
	elif [[ ${COMP_WORDS[1]} == @(run|sweep|on) ]] && _anyverbs_command "$tool"; then
		return
	else
		words=$("$tool" "${COMP_WORDS[1]}" --help 2>/dev/null |
			grep -oE -- '--[a-z][a-z-]*|^  [a-z][a-z-]*' | sort -u)
	fi
	_anyverbs_offer -W "--help $words"
}

complete -o default -F _anyverbs anyverbs
