# SPDX-License-Identifier: BSD-2-Clause
foreach(name limits ports reads)
	add_executable(like_${name} ${name}.c)
	target_link_libraries(like_${name} PRIVATE soft_rig)
	set_target_properties(like_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endforeach()

set(here ${CMAKE_CURRENT_SOURCE_DIR})
add_isolated_test(NAME like.reader TIMEOUT 120 LABELS like sanitize COMMAND ${here}/reader)
add_isolated_test(NAME like.launcher TIMEOUT 120 LABELS like COMMAND ${here}/launcher)
add_isolated_test(NAME like.manager TIMEOUT 300 LABELS like sanitize
	COMMAND $<TARGET_FILE:anyverbs> run --hosts 2 -- ${here}/manager)
add_isolated_test(NAME like.real-card TIMEOUT 120 ROOT LABELS like COMMAND ${here}/real-card)
add_isolated_test(NAME like.limits TIMEOUT 120 LABELS like quick sanitize
	COMMAND env ANYVERBS_LIKE=e810 $<TARGET_FILE:like_limits>)
add_isolated_test(NAME like.reads TIMEOUT 120 LABELS like
	COMMAND env ANYVERBS_LIKE=${here}/reads.txt $<TARGET_FILE:like_reads>)
add_isolated_test(NAME like.ports TIMEOUT 120 LABELS like sanitize
	COMMAND env ANYVERBS_LIKE=${here}/ports.txt ANYVERBS_SOFT_FAULT=TRIPLE/1:port=down
		$<TARGET_FILE:like_ports>)

foreach(card connectx-roce connectx-ib e810)
	string(REGEX REPLACE "-.*" "" family ${card})
	add_isolated_test(NAME like.conformance.${card} TIMEOUT 600 LABELS like
		COMMAND env ANYVERBS_LIKE=${card} $<TARGET_FILE:conformance> --jobs 4 --pin-skips
			--known ${here}/known-${family}.txt)
endforeach()
