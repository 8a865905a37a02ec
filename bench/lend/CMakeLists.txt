# SPDX-License-Identifier: BSD-2-Clause
add_executable(lend_rate rate.c)
target_link_libraries(lend_rate PRIVATE lend_rig cm_steps)
set_target_properties(lend_rate PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
