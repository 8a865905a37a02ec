# SPDX-License-Identifier: BSD-2-Clause
add_executable(check_mistakes mistakes.c memory_mistakes.c queue_mistakes.c side.c)
target_link_libraries(check_mistakes PRIVATE soft_rig Threads::Threads)
# Each mistake needs a stack of its own, or it would count as a repeat.
target_compile_options(check_mistakes PRIVATE -fno-optimize-sibling-calls)
set_target_properties(check_mistakes PROPERTIES
	RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

set(mistakes ${CMAKE_CURRENT_SOURCE_DIR}/make-mistakes $<TARGET_FILE:check_mistakes>)
add_isolated_test(NAME check.mistakes TIMEOUT 300 LABELS check COMMAND ${mistakes} 100 *)
add_isolated_test(NAME check.mistakes.between-hosts TIMEOUT 300 ROOT LABELS check
	COMMAND ${mistakes} 10 * between-hosts)
add_isolated_test(NAME check.mistakes.no-userfaultfd TIMEOUT 300 LABELS check
	COMMAND $<TARGET_FILE:deny_process_vm> ${mistakes} 8 *replaced)

# No finding, but for the tests that make a mistake on purpose. Queues keep changing lanes.
add_isolated_test(NAME check.conformance TIMEOUT 600 LABELS check
	COMMAND env ANYVERBS_SOFT=on ANYVERBS_SOFT_LANES=random
		${CMAKE_BINARY_DIR}/bin/anyverbs run --check -- $<TARGET_FILE:conformance> --jobs 2
		--device soft0 --far process * !cq.overrun_* !posting.too_much_inline_data/*
		!posting.batch_with_a_mistake_* !protection.*receive_buffer*)
# The checker has a thread and descriptors of its own.
add_isolated_test(NAME check.process TIMEOUT 200 LABELS check
	COMMAND env ANYVERBS_SOFT=on ANYVERBS_CHECK=on $<TARGET_FILE:process_life>
		closefrom main-thread-ended)
