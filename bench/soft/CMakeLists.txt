# SPDX-License-Identifier: BSD-2-Clause
add_executable(soft_limits limits.c)
target_link_libraries(soft_limits PRIVATE soft_rig)
set_target_properties(soft_limits PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
