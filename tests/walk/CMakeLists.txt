# SPDX-License-Identifier: BSD-2-Clause
add_executable(walk burst.c interrupt.c main.c model.c shared.c steps.c threads.c write_stream.c)
target_link_libraries(walk PRIVATE conformance_harness)
set_target_properties(walk PROPERTIES SKIP_BUILD_RPATH ON
	RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# An odd seed polls through the extended interface.
set(walk env ANYVERBS_SOFT=on $<TARGET_FILE:walk> --device soft0)
add_isolated_test(NAME walk TIMEOUT 180 LABELS walk quick sanitize tsan COMMAND ${walk} --seed 1)
add_isolated_test(NAME walk.seccomp TIMEOUT 180 LABELS walk sanitize tsan
	COMMAND $<TARGET_FILE:deny_process_vm> ${walk} --seed 2 --seconds 2)
# Its CQs are made in different lanes, and keep moving between them.
add_isolated_test(NAME walk.lanes TIMEOUT 180 LABELS walk sanitize tsan
	COMMAND env ANYVERBS_SOFT_LANES=random ${walk} --seed 3)
# With one lane, the timer that brings a port up cannot be late while packets are refused.
add_isolated_test(NAME walk.faults TIMEOUT 180 LABELS walk sanitize tsan
	COMMAND env ANYVERBS_SOFT_LANES=off ${walk} --seed 4 --inject)
