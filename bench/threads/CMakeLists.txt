# SPDX-License-Identifier: BSD-2-Clause
add_executable(threads hosts.c main.c objects.c traffic.c)
target_link_libraries(threads PRIVATE ibverbs Threads::Threads)
# With no run path, LD_LIBRARY_PATH alone chooses the build to measure.
set_target_properties(threads PROPERTIES SKIP_BUILD_RPATH ON
	RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_isolated_test(NAME bench.threads ROOT TIMEOUT 300 LABELS soft sanitize tsan
	COMMAND env ANYVERBS_SOFT=on ${CMAKE_CURRENT_SOURCE_DIR}/run --inside --untimed)
