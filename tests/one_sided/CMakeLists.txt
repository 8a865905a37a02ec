# SPDX-License-Identifier: BSD-2-Clause
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

add_executable(one_sided_streams streams.c)
target_link_libraries(one_sided_streams PRIVATE soft_rig PkgConfig::CMOCKA)
set_target_properties(one_sided_streams PROPERTIES
	RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_isolated_test(NAME soft.write-streams TIMEOUT 300 LABELS soft quick sanitize
	COMMAND env ANYVERBS_SOFT=on $<TARGET_FILE:one_sided_streams>)
