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
# Without @sanitizer the program is not built, and the test says so.
function(add_sanitized_test name sanitizer program)
	set(CMAKE_REQUIRED_LINK_OPTIONS -fsanitize=${sanitizer})
	check_c_source_compiles("int main(void) { return 0; }" HAVE_${name})
	if(HAVE_${name})
		add_executable(${program}_${name} ${program}.c)
		target_link_libraries(${program}_${name} PRIVATE soft_rig)
		target_compile_options(${program}_${name} PRIVATE -fsanitize=${sanitizer})
		target_link_options(${program}_${name} PRIVATE -fsanitize=${sanitizer})
	endif()
	add_isolated_test(NAME sanitizers.${name} TIMEOUT 180 LABELS check
		COMMAND ${run} ${name} ${CMAKE_CURRENT_BINARY_DIR}/${program}_${name})
endfunction()
add_sanitized_test(asan address buffers)
add_sanitized_test(tsan thread threads)
