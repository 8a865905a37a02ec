# SPDX-License-Identifier: BSD-2-Clause
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_executable(networks rig.c addresses.c datagrams.c silence.c)
target_link_libraries(networks PRIVATE soft_rig wire_roce)
# The provider must find its setsockopt().
set_target_properties(networks PROPERTIES ENABLE_EXPORTS ON)

foreach(case silence.here silence.icmp silence.long flap scopes hop-limit guid closed-port gro
		interfaces reroute full-socket)
	add_isolated_test(NAME networks.${case} ROOT TIMEOUT 300 LABELS wire sanitize
		COMMAND env ANYVERBS_SOFT=on ${CMAKE_CURRENT_SOURCE_DIR}/run $<TARGET_FILE:networks> ${case})
endforeach()
set_property(TEST networks.full-socket APPEND PROPERTY LABELS tsan)
