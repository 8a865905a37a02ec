# SPDX-License-Identifier: BSD-2-Clause
add_executable(count count.c)
target_link_libraries(count PRIVATE rdmacm ibverbs)
# With no run path, LD_LIBRARY_PATH alone chooses between our libraries and the distribution's.
set_target_properties(count PROPERTIES SKIP_BUILD_RPATH ON
	RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(count_soft soft.c)
target_link_libraries(count_soft PRIVATE soft_rig)
set_target_properties(count_soft PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
