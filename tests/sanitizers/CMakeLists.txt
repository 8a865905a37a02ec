# SPDX-License-Identifier: BSD-2-Clause
# What a program's own sanitizer, or valgrind, sees. The library has neither.
if(ANYVERBS_SANITIZE)
	return()
endif()
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(run ${CMAKE_CURRENT_SOURCE_DIR}/run)

add_executable(buffers_plain buffers.c)
target_link_libraries(buffers_plain PRIVATE soft_rig)
add_isolated_test(NAME sanitizers.valgrind TIMEOUT 180 LABELS check
	COMMAND ${run} valgrind $<TARGET_FILE:buffers_plain>)

include(CheckCSourceCompiles)
set(CMAKE_REQUIRED_LINK_OPTIONS -fsanitize=address)
check_c_source_compiles("int main(void) { return 0; }" HAVE_ASAN)
if(HAVE_ASAN)
	add_executable(buffers_asan buffers.c)
	target_link_libraries(buffers_asan PRIVATE soft_rig)
	target_compile_options(buffers_asan PRIVATE -fsanitize=address)
	target_link_options(buffers_asan PRIVATE -fsanitize=address)
endif()
add_isolated_test(NAME sanitizers.asan TIMEOUT 180 LABELS check
	COMMAND ${run} asan ${CMAKE_CURRENT_BINARY_DIR}/buffers_asan)

set(CMAKE_REQUIRED_LINK_OPTIONS -fsanitize=thread)
check_c_source_compiles("int main(void) { return 0; }" HAVE_TSAN)
if(HAVE_TSAN)
	add_executable(threads_tsan threads.c)
	target_link_libraries(threads_tsan PRIVATE soft_rig)
	target_compile_options(threads_tsan PRIVATE -fsanitize=thread)
	target_link_options(threads_tsan PRIVATE -fsanitize=thread)
endif()
add_isolated_test(NAME sanitizers.tsan TIMEOUT 180 LABELS check
	COMMAND ${run} tsan ${CMAKE_CURRENT_BINARY_DIR}/threads_tsan)
