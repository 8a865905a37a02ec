# SPDX-License-Identifier: BSD-2-Clause
add_executable(connect_rate connect.c)
target_link_libraries(connect_rate PRIVATE cm_steps)
set_target_properties(connect_rate PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# As a test it holds descriptors and memory flat, and sets no rate.
if(TARGET provider_soft)
	add_isolated_test(NAME cm.cycles TIMEOUT 240 LABELS cm
		COMMAND env ANYVERBS_SOFT=on $<TARGET_FILE:connect_rate> 3000)
endif()
