# SPDX-License-Identifier: BSD-2-Clause
add_executable(object_costs main.c subjects.c)
target_link_libraries(object_costs PRIVATE cm_steps)
set_target_properties(object_costs PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
