# SPDX-License-Identifier: BSD-2-Clause
add_executable(wire_tcp tcp.c)
set_target_properties(wire_tcp PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
