# SPDX-License-Identifier: BSD-2-Clause
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_executable(sharing_members members.c)
target_link_libraries(sharing_members PRIVATE wire_roce)
foreach(case all-stopped joining founding mad-burst mad-reader)
	add_isolated_test(NAME sharing.${case} TIMEOUT 120 LABELS wire sanitize
		COMMAND env ANYVERBS_SOFT=on ANYVERBS_NET=listen $<TARGET_FILE:sharing_members> ${case})
endforeach()

add_executable(sharing_groups groups.c)
target_link_libraries(sharing_groups PRIVATE rdmacm ibverbs)
add_isolated_test(NAME sharing.multicast ROOT TIMEOUT 120 LABELS wire sanitize
	COMMAND env ANYVERBS_SOFT=on ${CMAKE_CURRENT_SOURCE_DIR}/multicast $<TARGET_FILE:sharing_groups>)
