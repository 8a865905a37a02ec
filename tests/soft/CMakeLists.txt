# SPDX-License-Identifier: BSD-2-Clause
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# bench/soft is built on this too.
add_library(soft_rig STATIC rig.c)
target_link_libraries(soft_rig PUBLIC ibverbs Threads::Threads)

foreach(program survival strangers crowd dialogue)
	add_executable(soft_${program} ${program}.c)
	target_link_libraries(soft_${program} PRIVATE soft_rig PkgConfig::CMOCKA)
	set_target_properties(soft_${program} PROPERTIES
		RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endforeach()

set(on env ANYVERBS_SOFT=on)
add_isolated_test(NAME soft.survival TIMEOUT 300 LABELS soft
	COMMAND ${on} $<TARGET_FILE:soft_survival>)
add_isolated_test(NAME soft.kill TIMEOUT 300 LABELS soft sanitize
	COMMAND ${on} ANYVERBS_SOFT_DIRECT=off $<TARGET_FILE:soft_survival> killed_*)
add_isolated_test(NAME soft.strangers TIMEOUT 300 ROOT LABELS soft sanitize
	COMMAND ${on} $<TARGET_FILE:soft_strangers>)
add_isolated_test(NAME soft.dialogue TIMEOUT 120 LABELS soft quick
	COMMAND ${on} $<TARGET_FILE:soft_dialogue>)
add_isolated_test(NAME soft.many-qps TIMEOUT 200 LABELS soft
	COMMAND ${on} $<TARGET_FILE:soft_crowd> 2 10000)
add_isolated_test(NAME soft.many-processes TIMEOUT 200 LABELS soft
	COMMAND ${on} $<TARGET_FILE:soft_crowd> 64 1)
