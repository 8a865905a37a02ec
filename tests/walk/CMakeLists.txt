# SPDX-License-Identifier: BSD-2-Clause
add_executable(walk burst.c main.c model.c steps.c)
target_link_libraries(walk PRIVATE conformance_harness)
set_target_properties(walk PROPERTIES SKIP_BUILD_RPATH ON
	RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# An odd seed polls through the extended interface.
set(walk env ANYVERBS_SOFT=on $<TARGET_FILE:walk> --device soft0)
add_isolated_test(NAME walk TIMEOUT 180 LABELS walk quick sanitize tsan COMMAND ${walk} --seed 1)
add_isolated_test(NAME walk.seccomp TIMEOUT 180 LABELS walk sanitize tsan
	COMMAND $<TARGET_FILE:deny_process_vm> ${walk} --seed 2 --seconds 2)
