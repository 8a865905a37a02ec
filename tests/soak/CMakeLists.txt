# SPDX-License-Identifier: BSD-2-Clause
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(soak supervisor.c worker.c)
target_link_libraries(soak PRIVATE rdmacm ibverbs)
add_isolated_test(NAME wire.soak ROOT TIMEOUT 300 LABELS wire
	COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run)
