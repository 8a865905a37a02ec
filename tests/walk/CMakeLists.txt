# SPDX-License-Identifier: BSD-2-Clause
add_executable(walk burst.c main.c model.c steps.c)
target_link_libraries(walk PRIVATE conformance_harness)
set_target_properties(walk PROPERTIES SKIP_BUILD_RPATH ON
	RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
