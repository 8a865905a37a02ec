# SPDX-License-Identifier: BSD-2-Clause
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(two_processes two_processes.c)
target_link_libraries(two_processes PRIVATE ibverbs)

add_executable(connect connect.c)
target_link_libraries(connect PRIVATE rdmacm)

add_executable(reconnect reconnect.c)
target_link_libraries(reconnect PRIVATE rdmacm)

add_executable(failover failover.c)
target_link_libraries(failover PRIVATE ibverbs)
