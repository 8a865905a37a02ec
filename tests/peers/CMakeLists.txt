# SPDX-License-Identifier: BSD-2-Clause
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

add_executable(peers main.c identity.c files.c limits.c registration.c)
# The provider's calls reach the test's own functions of those names.
set_target_properties(peers PROPERTIES ENABLE_EXPORTS ON
	RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(peers PRIVATE soft_rig PkgConfig::CMOCKA)

set(on env ANYVERBS_SOFT=on)
foreach(group identity files limits registration)
	add_isolated_test(NAME peers.${group} TIMEOUT 200 ROOT LABELS peers quick sanitize
		COMMAND ${on} ANYVERBS_LOG=warn $<TARGET_FILE:peers> ${group})
endforeach()

if(NOT ANYVERBS_SANITIZE)
	add_executable(peers_defined defined.c)
	set_target_properties(peers_defined PROPERTIES
		RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
	target_link_libraries(peers_defined PRIVATE soft_rig)
	add_isolated_test(NAME peers.valgrind TIMEOUT 300 ROOT LABELS peers
		COMMAND ${on} ${CMAKE_CURRENT_SOURCE_DIR}/valgrind $<TARGET_FILE:peers_defined>)
endif()
