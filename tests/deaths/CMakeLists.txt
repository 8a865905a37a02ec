# SPDX-License-Identifier: BSD-2-Clause
if(NOT TARGET provider_soft)
	return()
endif()
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(deaths_suite deaths.c hosts.c listeners.c)
target_link_libraries(deaths_suite PRIVATE cm_steps cm_messages)
add_isolated_test(NAME deaths.suite ROOT TIMEOUT 180 LABELS wire cm sanitize
	COMMAND env ANYVERBS_SOFT=on ${CMAKE_CURRENT_SOURCE_DIR}/run $<TARGET_FILE:deaths_suite>)
