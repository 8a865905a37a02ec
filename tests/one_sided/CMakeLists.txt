# SPDX-License-Identifier: BSD-2-Clause
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

foreach(name streams mapped)
	add_executable(one_sided_${name} ${name}.c)
	target_link_libraries(one_sided_${name} PRIVATE soft_rig PkgConfig::CMOCKA)
	set_target_properties(one_sided_${name} PROPERTIES
		RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
	add_isolated_test(NAME soft.write-${name} TIMEOUT 300 LABELS soft quick sanitize
		COMMAND env ANYVERBS_SOFT=on $<TARGET_FILE:one_sided_${name}>)
endforeach()
