# SPDX-License-Identifier: BSD-2-Clause
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# bench/soft is built on this too.
add_library(soft_rig STATIC rig.c)
target_link_libraries(soft_rig PUBLIC ibverbs Threads::Threads)

foreach(program survival untrusted scale late_receive lanes profiles interrupted teardown)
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
add_isolated_test(NAME soft.untrusted TIMEOUT 300 ROOT LABELS soft sanitize
	COMMAND ${on} $<TARGET_FILE:soft_untrusted>)
add_isolated_test(NAME soft.late-receive TIMEOUT 120 LABELS soft quick
	COMMAND ${on} $<TARGET_FILE:soft_late_receive>)
add_isolated_test(NAME soft.interrupted TIMEOUT 120 LABELS soft sanitize
	COMMAND ${on} $<TARGET_FILE:soft_interrupted>)
add_isolated_test(NAME soft.teardown TIMEOUT 120 LABELS soft quick sanitize
	COMMAND ${on} $<TARGET_FILE:soft_teardown>)
add_isolated_test(NAME soft.many-qps TIMEOUT 200 LABELS soft
	COMMAND ${on} $<TARGET_FILE:soft_scale> 2 10000)
add_isolated_test(NAME soft.many-processes TIMEOUT 200 LABELS soft
	COMMAND ${on} $<TARGET_FILE:soft_scale> 64 1)
add_isolated_test(NAME soft.lanes TIMEOUT 400 LABELS soft sanitize
	COMMAND ${on} $<TARGET_FILE:soft_lanes>)

add_isolated_test(NAME soft.profiles TIMEOUT 120 LABELS soft quick sanitize COMMAND ${on}
	ANYVERBS_LIKE=${CMAKE_CURRENT_SOURCE_DIR}/profiles.txt $<TARGET_FILE:soft_profiles>)

foreach(program spinning waking)
	add_executable(soft_${program} ${program}.c sides.c)
	target_link_libraries(soft_${program} PRIVATE soft_rig PkgConfig::CMOCKA)
	# The first has a sched_yield() for the provider to call.
	set_target_properties(soft_${program} PROPERTIES ENABLE_EXPORTS ON
		RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
	add_isolated_test(NAME soft.${program} TIMEOUT 300 LABELS soft sanitize tsan
		COMMAND ${on} $<TARGET_FILE:soft_${program}>)
endforeach()
add_isolated_test(NAME soft.waking.lanes TIMEOUT 120 LABELS soft
	COMMAND ${on} ANYVERBS_SOFT_LANES=random $<TARGET_FILE:soft_waking> senders_race_*)
